"""Candidate systems: a template in which each unknown function is a sum of terms."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import msgspec
import numpy as np

from formulant.arrays import Floats
from formulant.formula.derivatives import add_all
from formulant.formula.expression import (
    Apply,
    Column,
    Expression,
    Number,
    Unknown,
    count_nodes,
    make_call,
    substitute,
)
from formulant.formula.parsing import parse_template
from formulant.symbolic.config import ParameterOptions
from formulant.symbolic.ode.fitting import TrajectoryFit, join_unknowns
from formulant.symbolic.ode.system import System
from formulant.symbolic.ode.terms import Shape

MAX_INNER_PARAMETERS = 6
_INNER_NAMES = tuple(f"p{index}" for index in range(MAX_INNER_PARAMETERS))
REPEAT_PENALTY = 1.5  # nats, for a shape that another function has too
CONSTRAINT_PENALTY = 1.0  # for a coefficient that is 1 or another term's, with either sign
_TERM_PENALTY = 1.0


class Term(msgspec.Struct, frozen=True, order=True, array_like=True):
    """`sign` times the parameter `coefficient`, or times 1 if that is empty, times `shape`."""

    function: int
    shape: str
    coefficient: str
    sign: int = 1

    @classmethod
    def from_shape(cls, function: int, shape: str) -> Term:
        """Create a term with a coefficient of its own."""
        return cls(function, shape, f"{function}:{shape}")

    @property
    def is_free(self) -> bool:
        return self.coefficient == f"{self.function}:{self.shape}"

    def get_factor(self, values: Mapping[str, float]) -> float:
        return self.sign * (values[self.coefficient] if self.coefficient else 1.0)


class Candidate(msgspec.Struct, frozen=True):
    """A fitted system, as plain data that can be stored and sent."""

    terms: tuple[Term, ...]
    values: dict[str, float]
    initial_states: tuple[tuple[float, ...], ...]
    gain: float
    deviance: float
    description_length: float
    size: int
    is_adequate: bool
    """Whether it runs freely, and leaves uncorrelated residuals."""

    @property
    def key(self) -> str:
        return format_key(self.terms)


def format_key(terms: Iterable[Term]) -> str:
    """Identify a structure, whatever the constraints on its coefficients."""
    return ";".join(sorted(f"{term.function}:{term.shape}" for term in terms))


def release_coefficients(candidate: Candidate) -> tuple[list[Term], dict[str, float]]:
    """Return the terms of `candidate` with coefficients of their own, and all parameter values."""
    terms = [Term.from_shape(term.function, term.shape) for term in candidate.terms]
    factors = (term.get_factor(candidate.values) for term in candidate.terms)
    return terms, candidate.values | {t.coefficient: f for t, f in zip(terms, factors, strict=True)}


class StructureSpace:
    """The systems that `template` allows, given the shapes of each of its unknown functions.

    Inner parameters belong to a shape, so two functions that have the same shape share them.
    """

    def __init__(self, template: System, shapes: Sequence[Sequence[Shape]]) -> None:
        self.template, self.shapes = template, shapes
        self._expressions: dict[str, Expression] = {}

    @cached_property
    def arguments(self) -> dict[str, Expression]:
        """The distinct arguments of the unknown functions, by their names in shapes."""
        arguments = (part for call in self.template.functions for part in call.arguments)
        return {f"u{index}": part for index, part in enumerate(dict.fromkeys(arguments))}

    @cached_property
    def shapes_by_text(self) -> dict[str, Shape]:
        return {shape.text: shape for shapes in self.shapes for shape in shapes}

    def expand_shape(self, text: str) -> Expression:
        """Return a shape in terms of columns, with inner parameters that are unique to it."""
        if text not in self._expressions:
            names: dict[Expression, Expression] = {
                Unknown(name, ()): Unknown(f"{text}#{name}", ()) for name in _INNER_NAMES
            }
            names |= {Column(name): part for name, part in self.arguments.items()}
            self._expressions[text] = substitute(parse_template(text, _INNER_NAMES), names)
        return self._expressions[text]

    def list_inner_parameters(self, text: str) -> list[str]:
        return [f"{text}#{name}" for name in _INNER_NAMES if name in text]

    def build_bodies(self, terms: Sequence[Term]) -> list[Expression]:
        """Return the body of each unknown function."""
        bodies: list[list[tuple[int, Expression]]] = [[] for _ in self.template.functions]
        for term in terms:
            node = self.expand_shape(term.shape)
            if term.coefficient:
                node = _prepend_factor(Unknown(term.coefficient, ()), node)
            bodies[term.function].append((term.sign, node))
        return list(map(_add_signed_terms, bodies))

    def build_system(self, terms: Sequence[Term]) -> System:
        template = self.template
        bodies = dict[Expression, Expression](
            zip(template.functions, self.build_bodies(terms), strict=True)
        )
        positive = (term.shape for term in terms if self.shapes_by_text[term.shape].is_positive)
        names = (name for text in positive for name in self.list_inner_parameters(text))
        return replace(
            template,
            right_sides=tuple(substitute(side, bodies) for side in template.right_sides),
            options={**template.options, **dict.fromkeys(names, ParameterOptions(lower=0.0))},
        )

    def restore_unknowns(self, candidate: Candidate) -> tuple[System, Floats]:
        system = self.build_system(candidate.terms)
        return system, join_unknowns(system, np.array(candidate.initial_states), candidate.values)

    def compute_penalty(self, terms: Sequence[Term]) -> float:
        """Return the nats that describe a structure."""
        penalty, seen = 0.0, set()
        for term in terms:
            shape_penalty = self.shapes_by_text[term.shape].penalty
            penalty += min(shape_penalty, REPEAT_PENALTY if term.shape in seen else math.inf)
            penalty += _TERM_PENALTY + CONSTRAINT_PENALTY * (not term.is_free)
            seen.add(term.shape)
        return penalty

    def record_fit(self, terms: Sequence[Term], fit: TrajectoryFit) -> Candidate:
        return Candidate(
            tuple(terms),
            fit.values,
            tuple(map(tuple, fit.initial_states.tolist())),
            fit.gain,
            fit.noise.deviance,
            fit.description_length + self.compute_penalty(terms),
            sum(map(count_nodes, fit.system.right_sides)),
            fit.gain == 0 and not fit.noise.autocorrelations.any(),
        )


def _prepend_factor(factor: Expression, node: Expression) -> Expression:
    """Build `factor*node` in the form that prints without parentheses."""
    if isinstance(node, Apply) and node.operator in ("*", "/"):
        first, second = node.arguments
        return make_call(node.operator, _prepend_factor(factor, first), second)
    return factor if node == Number(1.0) else make_call("*", factor, node)


def _add_signed_terms(terms: Sequence[tuple[int, Expression]]) -> Expression:
    added = [node for sign, node in terms if sign > 0]
    subtracted = [node for sign, node in terms if sign < 0]
    if subtracted and not added:
        added = [_negate_first_factor(subtracted.pop(0))]
    return reduce(lambda total, node: make_call("-", total, node), subtracted, add_all(added))


def _negate_first_factor(node: Expression) -> Expression:
    if isinstance(node, Apply) and node.operator in ("*", "/"):
        first, second = node.arguments
        return make_call(node.operator, _negate_first_factor(first), second)
    return make_call("neg", node)
