"""Profile likelihood limits of parameters and of functions of them, for a batch at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from formulant.arrays import Booleans, Floats, Integers
from formulant.symbolic.regression.evaluation import Program
from formulant.symbolic.regression.linearization import Batch

_MAX_ITERATIONS = 300
_MAX_CORRECTIONS = 6
# Relative to the threshold and to the width of the interval. A last Newton step squares it.
_TOLERANCE = 0.08
_MAX_GROWTH = 10  # of the distance from the estimate, in one step
_MIN_STEP = 1e-4  # relative to the quantity, and to its distance from the estimate
_CAUTIOUS_FRACTION = 0.02  # of a step, which is taken to be too short to cross a pole
_MAX_DISTANCE = 1e7  # in Wald half-widths; a profile that gets this far sets no limit


@dataclass(frozen=True)
class Quantities:
    """For each member of a batch, a parameter or a function of the parameters of one group."""

    functions: Sequence[Program]
    bounds: tuple[Floats, Floats]  # of the parameters
    indices: Integers  # into the parameters, followed by `functions`
    groups: Integers  # on the member's axis of groups

    def take(self, members: Integers) -> Quantities:
        return replace(self, indices=self.indices[members], groups=self.groups[members])

    def get_bounds(self) -> tuple[Floats, Floats]:
        padding, (lower, upper) = np.full(len(self.functions), np.inf), self.bounds
        return np.append(lower, -padding)[self.indices], np.append(upper, padding)[self.indices]

    def evaluate(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the value of each quantity, and its gradient with the axes of `values`."""
        count, members = len(values), np.arange(len(self.indices))
        arguments = values[:, members, self.groups]
        result = arguments[np.minimum(self.indices, count - 1), members]
        partials = (np.arange(count)[:, None] == self.indices).astype(float)
        for index, function in enumerate(self.functions, count):
            nodes, is_selected = function.evaluate(arguments, {}), self.indices == index
            np.copyto(result, nodes[function.root], where=is_selected)
            for row, partial in enumerate(function.differentiate(nodes, range(count))):
                np.copyto(partials[row], partial, where=is_selected)
        gradient = np.zeros(values.shape)
        gradient[:, members, self.groups] = partials
        return result, gradient


@dataclass(frozen=True)
class _ProfileModel:
    """The Gauss-Newton model of each member's profile at a point."""

    value: Floats  # of the quantity
    excess: Floats  # the loss above the optimum, in units of the threshold
    reduction: Floats  # how much of `excess` the correction removes
    correction: Floats  # the step to the profile, at a constant value of the quantity
    tangent: Floats  # the step along the profile, per unit of the quantity
    distance: Floats  # along the profile, to where it reaches the threshold
    is_descending: Booleans  # whether the profile falls away from the estimate
    is_estimable: Booleans


@dataclass
class _Path:
    """The state of each member's continuation along its profile.

    A step starts from the anchor, a point whose loss is within the threshold, so a failure to
    converge cannot be mistaken for a limit.
    """

    estimate: Floats
    side: Floats
    half_width: Floats  # of the Wald interval
    limit: Floats  # the best estimate so far
    anchor: Floats
    offset: Floats  # of the anchor from the estimate, in the quantity
    root: Floats  # the square root of the anchor's profiled excess
    is_descending: Booleans
    step: Floats
    step_length: Floats  # in the quantity
    fraction: Floats  # of `step`
    trial: Floats
    correction_count: Floats
    previous_excess: Floats  # before the last correction of `trial`

    @classmethod
    def start(
        cls, optimum: Floats, step: Floats, estimate: Floats, side: Floats, gradient: Floats
    ) -> _Path:
        half_width, zeros = np.abs((gradient * step).sum(axis=(0, 2))), np.zeros(len(side))
        return cls(
            estimate=estimate,
            side=side,
            half_width=half_width,
            limit=side * np.inf,
            anchor=optimum,
            offset=zeros,
            root=zeros,
            is_descending=zeros > 0,
            step=step,
            step_length=half_width,
            fraction=zeros + 1,
            trial=optimum + step,
            correction_count=zeros,
            previous_excess=zeros + np.inf,
        )

    def take(self, members: Integers) -> _Path:
        arrays = vars(self).values()
        return _Path(
            *(array[members] if array.ndim == 1 else array[:, members] for array in arrays)
        )

    def advance(self, model: _ProfileModel, quantities: Quantities) -> Booleans:
        """Choose the next trial from the `model` at this one. Return which members are done."""
        side, offset = self.side, self.side * (model.value - self.estimate)
        root = np.sqrt(np.maximum(model.excess - model.reduction, 0))
        is_on_profile = model.reduction <= _TOLERANCE * np.maximum(root**2, 1)
        is_within = model.excess <= 1
        # Beyond a pole or a ridge, the loss may be within the threshold again.
        has_jumped = model.is_descending & ~self.is_descending
        has_jumped &= self.fraction > _CAUTIOUS_FRACTION
        is_accepted = is_within & (offset >= self.offset) & ~has_jumped
        length = np.minimum(
            side * model.distance, _MAX_GROWTH * np.maximum(offset, self.half_width)
        )
        end = np.clip(model.value + side * length, *quantities.get_bounds())

        is_found = is_on_profile & (np.abs(root - 1) <= _TOLERANCE) & ~model.is_descending
        is_found &= np.abs(model.distance) <= _TOLERANCE * offset
        # A factor's lower limit may be orders of magnitude below the estimate.
        is_precise = np.abs(model.distance) <= 2 * _TOLERANCE * np.abs(model.value)
        is_found &= is_precise | (np.abs(root - 1) <= _TOLERANCE**2)
        is_found |= is_accepted & model.is_estimable & (end == model.value)
        is_open = is_accepted & (~model.is_estimable | (offset > _MAX_DISTANCE * self.half_width))
        is_near = ~is_open & (root > 0.5) & (np.abs(model.distance) <= offset)
        self.limit = np.where(is_accepted, np.where(is_near, end, side * np.inf), self.limit)

        is_corrected = ~is_within & ~is_on_profile & (model.excess < self.previous_excess)
        is_corrected &= self.correction_count < _MAX_CORRECTIONS
        secant = np.clip((1 - self.root) / (root - self.root), 0.1, 0.9)
        factor = np.select(
            [is_accepted, is_corrected, is_on_profile & (root > 1)], [3, 1, secant], 0.3
        )
        self.fraction = np.minimum(self.fraction * factor, 1)
        self.correction_count = np.where(is_corrected, self.correction_count + 1, 0)
        self.previous_excess = np.where(is_corrected, model.excess, np.inf)

        step = model.correction + model.tangent * (end - model.value)[:, None]
        self.step = np.where(is_accepted[:, None], step, self.step)
        self.anchor = np.where(is_accepted[:, None], self.trial, self.anchor)
        self.step_length = np.where(is_accepted, np.abs(end - model.value), self.step_length)
        self.offset = np.where(is_accepted, offset, self.offset)
        self.root = np.where(is_accepted, root, self.root)
        self.is_descending = np.where(is_accepted, model.is_descending, self.is_descending)
        predicted = self.anchor + self.fraction[:, None] * self.step
        self.trial = np.where(is_corrected[:, None], self.trial + model.correction, predicted)

        magnitude = np.abs(self.estimate + side * self.offset)
        min_step = _MIN_STEP * np.minimum(self.offset, np.maximum(magnitude, 1e-9 * self.offset))
        is_stalled = ~is_accepted & (self.fraction * self.step_length < min_step)
        is_at_edge = is_stalled & ~np.isfinite(model.excess)  # of the curve's domain
        self.limit = np.where(is_at_edge, self.estimate + side * self.offset, self.limit)
        self.limit = np.where(is_found, end, self.limit)
        return np.asarray(is_found | is_open | is_stalled)


@dataclass(frozen=True)
class Profiles:
    """One limit for each member of `batch`: where its profiled loss rises by `threshold`."""

    batch: Batch
    quantities: Quantities
    optimal_loss: Floats
    threshold: Floats
    side: Floats  # -1 for a lower limit, 1 for an upper one
    is_fixed: Booleans | None = None  # the parameters that are not profiled out

    def take(self, members: Integers) -> Profiles:
        return Profiles(
            self.batch.take(members),
            self.quantities.take(members),
            self.optimal_loss[members],
            self.threshold[members],
            self.side[members],
            self.is_fixed,
        )

    def find_limits(self, optimum: Floats, wald_step: Floats) -> Floats:
        """Follow each profile by predictor and corrector steps. A limit may be infinite.

        `wald_step` leads from the parameter values `optimum` to the limit of the linearised curve.
        """
        profiles, members = self, np.arange(len(self.side))
        estimate, gradient = self.quantities.evaluate(optimum)
        path = _Path.start(optimum, wald_step, estimate, self.side, gradient)
        lower, upper = (bound[:, None, None] for bound in self.quantities.bounds)
        limits = np.empty(len(members))
        for _ in range(_MAX_ITERATIONS):
            path.trial = np.clip(path.trial, lower, upper)
            is_done = path.advance(profiles._build_model(path.trial), profiles.quantities)
            limits[members] = path.limit
            if is_done.all():
                break
            if is_done.any():
                active = np.flatnonzero(~is_done)
                profiles, members, path = profiles.take(active), members[active], path.take(active)
        return np.clip(limits, *self.quantities.get_bounds())

    def _build_model(self, values: Floats) -> _ProfileModel:
        """Hold the parameters that are at a bound which the step would cross."""
        linearization = self.batch.linearize(values)
        value, gradient = self.quantities.evaluate(values)
        excess = (linearization.loss - self.optimal_loss) / self.threshold

        def solve(is_fixed: Booleans | None) -> _ProfileModel:
            factors = self.batch.factorize(linearization.matrix, is_fixed)
            direction, is_estimable = factors.project_gradient(gradient)
            variance = factors.dot(direction, direction)
            shift = factors.dot(direction, factors.coordinates)
            tangent = direction / np.where(variance > 0, variance, 1)[:, None]
            correction = factors.coordinates - tangent * shift[:, None]
            reduction = factors.dot(correction, correction) / self.threshold
            remaining = variance * self.threshold * (1 - excess + reduction)
            distance = shift + self.side * np.sqrt(np.maximum(shift**2 + remaining, 0))
            return _ProfileModel(
                value,
                excess,
                reduction,
                factors.to_parameters(correction),
                factors.to_parameters(tangent),
                distance,
                self.side * shift > 0,
                is_estimable,
            )

        is_fixed = self.is_fixed
        model = solve(is_fixed)
        lower, upper = (bound[:, None, None] for bound in self.quantities.bounds)
        if ((values <= lower) | (values >= upper)).any():
            change = np.where(excess <= 1, model.distance, 0)
            step = model.correction + model.tangent * change[:, None]
            is_active = np.where(step > 0, values >= upper, values <= lower)
            # A parameter that is being profiled is limited by `find_limits` instead.
            is_parameter = self.quantities.indices < len(values)
            is_profiled = (gradient != 0) & is_parameter[:, None]
            is_shared = self.batch.is_shared
            is_profiled[is_shared] = is_profiled[is_shared].any(axis=-1, keepdims=True)
            if (is_active := is_active & ~is_profiled).any():
                return solve(is_active if is_fixed is None else is_active | is_fixed[:, None, None])
        return model
