"""A user's model, and its functions as validated callbacks, compiled where Numba can."""

import ctypes
import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np
from numpy.ctypeslib import as_array
from numpy.typing import ArrayLike

from formulant.arrays import Floats
from formulant.errors import InputError
from formulant.filters.variants import Kind, build_sigma_rule
from formulant.jit.callbacks import CALLBACK_TYPE, compile_callback, compute_fingerprint

Function = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class FilterSpec:
    """The parameters of a `SigmaPointFilter`, which documents them."""

    transition: Function
    observe: Function
    Q: ArrayLike | Callable[[float], ArrayLike]
    R: ArrayLike
    kind: Kind = "ukf"
    _: KW_ONLY
    state_angles: Sequence[int] = ()
    observed_angles: Sequence[int] = ()
    alpha: float = 1.0
    beta: float = 2.0
    kappa: float = 0.0
    compile: bool = True

    def __post_init__(self) -> None:
        for name in ("transition", "observe"):
            if not callable(function := getattr(self, name)):
                raise InputError(f"`{name}` must be a function of the state, got {function!r}.")
        build_sigma_rule(self.kind, 1)


class ModelError(InputError):
    """A model function raised, or returned a wrong shape or a non-finite value.

    Attributes
    ----------
    step : int
        The zero-based index of the step at which it failed.
    """

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step


@dataclass(frozen=True)
class ModelCall:
    """A model function and its signature: the state, then any controls, then any time step."""

    name: str
    function: Function = field(compare=False)
    shape: tuple[int, int]
    control_count: int
    takes_time_step: bool

    def __call__(self, point: Floats, context: Floats) -> Any:
        arguments = [context[1 : 1 + self.control_count].copy()] if self.control_count else []
        if self.takes_time_step:
            arguments.append(context[0])
        return self.function(point.copy(), *arguments)

    def evaluate_checked(self, point: Floats, context: Floats, step: int) -> Any:
        """Call the function. Raise `ModelError` if it raises or returns a wrong shape."""
        try:
            with np.errstate(all="ignore"):
                output = self(point, context)
            shape = np.asarray(output, dtype=float).shape
        except Exception as error:
            message = f"`{self.name}` raised {error!r} at step {step}, for the state {point}."
            raise ModelError(message, step) from error
        if output is None or (shape or (1,)) != self.shape[1:]:
            actual = "None" if output is None else f"shape {shape}"
            message = f"`{self.name}` must return shape {self.shape[1:]}, but returned {actual}"
            raise ModelError(f"{message} at step {step}.", step)
        return output


class Callback:
    """A C function pointer for the kernels. `path` is "compiled", or why it runs in Python."""

    def __init__(self, call: ModelCall, point: Floats, context: Floats, compile: bool) -> None:
        self.call = call
        self._exception: BaseException | None = None
        self._fingerprint: Hashable = None
        output = call.evaluate_checked(point, context, 0)
        if not compile:
            self._set_pointer(None, "Python: compile=False")
            return
        fingerprint = compute_fingerprint(call.function)
        pointer, path = _try_compile(call, fingerprint, np.isscalar(output))
        if pointer and not self._matches_python(pointer, point, context, output):
            pointer, path = None, "Python: the compiled function returned different values"
        self._fingerprint = fingerprint
        self._set_pointer(pointer, path)

    def refresh(self) -> None:
        """Fall back to Python if a captured value changed: recompiling per step is too slow."""
        if self.path == "compiled" and compute_fingerprint(self.call.function) != self._fingerprint:
            self._set_pointer(None, "Python: a captured value changed between steps")

    def raise_failure(self, points: Floats, context: Floats, step: int) -> NoReturn:
        """Evaluate `points` in Python, and raise the error that made the kernel stop."""
        exception, self._exception = self._exception, None
        if exception and not isinstance(exception, Exception):
            raise exception
        name = self.call.name
        for point in points:
            output = self.call.evaluate_checked(point, context, step)
            if not np.isfinite(output).all():
                invalid_value = "NaN" if np.isnan(output).any() else "infinity"
                message = (
                    f"`{name}` returned {invalid_value} at step {step}, for the state {point}."
                )
                raise ModelError(message, step)
        cause = f"raised {exception!r}" if exception else "overflowed"
        raise ModelError(f"`{name}` {cause} at step {step}.", step) from exception

    def _set_pointer(self, pointer: Any, path: str) -> None:
        self._pointer, self.path = pointer or CALLBACK_TYPE(self._map_in_python), path
        self.address = int(ctypes.cast(self._pointer, ctypes.c_void_p).value or 0)

    def _map_in_python(
        self, points_pointer: Any, outputs_pointer: Any, context_pointer: Any
    ) -> int:
        try:
            size, output_count = self.call.shape
            context = as_array(context_pointer, (1 + self.call.control_count,))
            outputs = as_array(outputs_pointer, (2 * size + 1, output_count))
            for i, point in enumerate(as_array(points_pointer, (2 * size + 1, size))):
                output = self.call(point, context)
                if np.size(output) != output_count:
                    return 0
                outputs[i] = output
        except BaseException as error:  # Ctrl-C too: nothing can be raised through the kernel
            self._exception = error
            return 0
        return 1

    def _matches_python(self, pointer: Any, point: Floats, context: Floats, output: Any) -> bool:
        points = np.tile(point, (2 * len(point) + 1, 1))
        outputs = np.empty((len(points), self.call.shape[1]))
        arrays = (points, outputs, context.copy())
        succeeded = pointer(*(a.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for a in arrays))
        expected = np.asarray(output, dtype=float)
        absolute_tolerance = 1e-12 * np.abs(np.nan_to_num(expected)).max()
        return bool(succeeded) and np.allclose(
            outputs, expected, 1e-9, absolute_tolerance, equal_nan=True
        )


def count_positional_parameters(function: Function) -> tuple[int, float]:
    """Return the numbers of positional arguments that `function` requires and accepts."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in functions have no signature
        return 1, 1
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    required_count = sum(p.default is p.empty for p in positional)
    return required_count, math.inf if is_variadic else len(positional)


@lru_cache(maxsize=256)
def _try_compile(call: ModelCall, _fingerprint: Hashable, returns_scalar: bool) -> tuple[Any, str]:
    try:
        pointer = compile_callback(
            call.function, call.shape, call.control_count, call.takes_time_step, returns_scalar
        )
    except Exception as error:  # Numba raises errors of many types
        lines = [line for line in str(error).splitlines() if line and "Failed in" not in line]
        return None, f"Python: Numba cannot compile it ({(lines or [repr(error)])[0].strip()})"
    return pointer, "compiled"
