"""The terms that a search can add to a system, as compiled programs."""

from collections.abc import Sequence

from formulant.formula.expression import (
    Expression,
    Number,
    Unknown,
    substitute,
    substitute_parameters,
)
from formulant.symbolic.ode.opcodes import Program
from formulant.symbolic.ode.program import compile_program
from formulant.symbolic.ode.structures import StructureSpace

type ShapeInstance = tuple[str, dict[str, float]]
"""The text of a shape, and the values of its inner parameters."""


class TermLibrary:
    """Every shape of each function at each of its starting values, compiled once."""

    def __init__(self, space: StructureSpace) -> None:
        self.space = space
        self.instances: list[list[ShapeInstance]] = [
            [
                (shape.text, dict(zip(space.list_inner_parameters(shape.text), start, strict=True)))
                for shape in shapes
                for start in shape.starts
            ]
            for shapes in space.shapes
        ]
        self.programs = list(map(self.compile_instances, self.instances))
        # The template, in which the value of each function is one more parameter.
        template = space.template
        leaves = [Unknown(f"#{index}", ()) for index in range(len(template.functions))]
        calls = dict[Expression, Expression](zip(template.functions, leaves, strict=True))
        self.template_program = compile_program(
            [substitute(side, calls) for side in template.right_sides],
            template.states,
            [*template.parameters, *(leaf.name for leaf in leaves)],
            template.drivers,
        )

    def compile_instances(self, instances: Sequence[ShapeInstance]) -> Program:
        template = self.space.template
        expressions = [
            substitute_parameters(
                self.space.expand_shape(text), {name: Number(values[name]) for name in values}
            )
            if values
            else self.space.expand_shape(text)
            for text, values in instances
        ]
        return compile_program(expressions, template.states, template.parameters, template.drivers)
