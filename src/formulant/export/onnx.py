"""An ONNX graph in double precision, with one input vector for each column."""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from formulant.export.loop import Loop
from formulant.export.program import build_program
from formulant.formula.calculation import Calculation
from formulant.formula.evaluation import get_input_name, get_operands
from formulant.formula.expression import Apply, Column, Expression, Label, LookupTable, Number, fold
from formulant.formula.operators import OPERATORS
from formulant.formula.templates import build_from_template

if TYPE_CHECKING:
    from formulant.tables import Schema

_OPSET = 19  # the first that compares strings
_ML_DOMAIN, _ML_OPSET = "ai.onnx.ml", 2
_IR_VERSION = 9
_CASTS = {"double": TensorProto.DOUBLE, "single": TensorProto.FLOAT, "integer": TensorProto.INT64}


class _Graph:
    """A graph builder. A `str` argument names a value in the graph; any other is a constant."""

    def __init__(self, used_names: set[str]) -> None:
        self.nodes: list[NodeProto] = []
        self._used_names = used_names

    def add_call(self, name: str, *arguments: Any) -> str:
        if name in _CASTS:
            return self.add_node("Cast", *arguments, to=_CASTS[name])
        if name == "median_of":
            return self._add_median([self._ensure_node(member) for member in arguments])
        if name in ("Mul", "Div") and any(map(_is_almost_one, arguments)):
            # ONNX Runtime drops a factor that is 1 in single precision, but keeps its negative.
            index = int(_is_almost_one(arguments[1]))
            negated = [-part if i == index else part for i, part in enumerate(arguments)]
            return self.add_node("Neg", self.add_node(name, *negated))
        if name in OPERATORS:
            return str(
                build_from_template(OPERATORS[name].get_template("onnx"), arguments, self.add_call)
            )
        return self.add_node(name, *arguments)

    def add_node(self, op_type: str, *arguments: Any, **attributes: Any) -> str:
        inputs = [self._ensure_node(argument) for argument in arguments]
        output = self._allocate_name()
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def add_lookup(self, labels: str, table: LookupTable) -> str:
        # The encoder's own floats have single precision, so it yields indices.
        indices = self.add_node(
            "LabelEncoder",
            labels,
            domain=_ML_DOMAIN,
            keys_strings=table.labels,
            values_int64s=range(len(table.labels)),
            default_int64=len(table.labels),
        )
        return self.add_node("Gather", np.array([*table.values, table.default]), indices)

    def add_loop(
        self, loop: Loop, shape: Any, add_steps: Callable[[dict[str, str]], list[str]]
    ) -> list[str]:
        """Scan the table, and return the final value of each variable.

        `add_steps` takes the names of the variables and cells, and returns the updated variables.
        """
        initial = [self.add_node("Expand", value, shape) for value in loop.variables.values()]
        names = {key: self._allocate_name() for key in [*loop.variables, *loop.table]}
        outer_nodes, self.nodes = self.nodes, []
        updated = add_steps(names)
        inputs, outputs = (
            [helper.make_tensor_value_info(name, TensorProto.DOUBLE, None) for name in items]
            for items in (names.values(), updated)
        )
        body, self.nodes = helper.make_graph(self.nodes, "row", inputs, outputs), outer_nodes
        columns = [np.asarray(cells, np.float64) for cells in loop.table.values()]
        self.add_node("Scan", *initial, *columns, body=body, num_scan_inputs=len(columns))
        self.nodes[-1].output.extend(self._allocate_name() for _ in updated[1:])
        return list(self.nodes[-1].output)

    def _allocate_name(self) -> str:
        name = f"t{len(self._used_names)}"
        while name in self._used_names:
            name += "'"
        self._used_names.add(name)
        return name

    def _ensure_node(self, argument: Any) -> str:
        if isinstance(argument, str):
            return argument
        array = argument if isinstance(argument, np.ndarray) else np.array(argument, np.float64)
        return self.add_node("Constant", value=numpy_helper.from_array(array))

    def _add_median(self, members: list[str]) -> str:
        count = len(members)
        shape = self.add_node("Shape", reduce(lambda a, b: self.add_node("Add", a, b), members))
        rows = [
            self.add_node("Unsqueeze", self.add_node("Expand", m, shape), np.array([0]))
            for m in members
        ]
        stack = self.add_node("Concat", *rows, axis=0)
        ranked = self.add_node("TopK", stack, np.array([count]), axis=0)
        self.nodes[-1].output.append(self._allocate_name())  # the indices, which are not optional
        middle = self.add_node("Gather", ranked, np.array([(count - 1) // 2, count // 2]))
        missing_mask = self.add_call("double", self.add_node("IsNaN", stack))
        is_complete = self.add_node(
            "Equal", self.add_node("ReduceSum", missing_mask, np.array([0]), keepdims=0), 0
        )
        mean = self.add_node("ReduceMean", middle, np.array([0]), keepdims=0)
        return self.add_node("Where", is_complete, mean, math.nan)


def generate_model(calculation: Calculation, schema: Schema | None = None) -> bytes:
    program = build_program(calculation, schema, "onnx")
    columns = {item.column for item in program.inputs}
    values = {}
    for item in program.inputs:
        identifier, column = item.identifier, item.column
        is_usable = column and column not in program.outputs
        values[identifier] = column if is_usable else identifier + "_" * (identifier in columns)
    inputs = [
        _declare_vector(values[item.identifier], item.is_text, item.remark)
        for item in program.inputs
    ]
    graph = _Graph({*values.values(), *program.outputs})

    def add_expression(node: Expression, parts: list[Any]) -> Any:
        match node:
            case Number(value):
                return value
            case Apply(operator, (Column(name), Label(), *_) as arguments):
                texts = [label.text for label in arguments if isinstance(label, Label)]
                tests = [
                    graph.add_node("Equal", values[name], _to_string_array(text)) for text in texts
                ]
                test = reduce(partial(graph.add_node, "Or"), tests)
                indicator = graph.add_call(
                    "double", test if operator == "==" else graph.add_node("Not", test)
                )
                is_missing = graph.add_node("Equal", values[name], _to_string_array(""))
                return graph.add_node("Where", is_missing, math.nan, indicator)
            case Apply(_, (Column(name), LookupTable() as table)):
                return graph.add_lookup(values[name], table)
            case Apply(operator):
                return graph.add_call(operator, *parts)
        return values[get_input_name(node)]

    def add_steps(steps: Mapping[str, Expression]) -> None:
        for name, step in steps.items():
            values[name] = fold([step], add_expression, get_operands)[0]

    def add_iteration(loop: Loop, names: dict[str, str]) -> list[str]:
        values.update(names)
        add_steps(loop.steps)
        return [values[name] for name in loop.variables]

    add_steps(program.steps)
    shape = graph.add_node("Shape", inputs[0].name) if inputs else np.array([1])
    if loop := program.loop:
        results = graph.add_loop(loop, shape, partial(add_iteration, loop))
        values.update(zip(loop.variables, results, strict=True))
    outputs: list[ValueInfoProto] = []
    for name, expression in program.outputs.items():
        value = graph.add_node("Expand", fold([expression], add_expression, get_operands)[0], shape)
        is_label = bool(program.labels) and not outputs
        if is_label:
            index = graph.add_call("integer", graph.add_call("fill", value, len(program.labels)))
            value = graph.add_node("Gather", _to_string_array([*program.labels, ""]), index)
        graph.nodes.append(helper.make_node("Identity", [value], [name]))
        outputs.append(_declare_vector(name, is_label))

    opsets = [helper.make_opsetid("", _OPSET)]
    if any(node.domain == _ML_DOMAIN for node in graph.nodes):
        opsets.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "model", inputs, outputs),
        producer_name="formulant",
        ir_version=_IR_VERSION,
        opset_imports=opsets,
    )
    return bytes(proto.SerializeToString())


def _is_almost_one(argument: Any) -> bool:
    return isinstance(argument, float) and 0 < abs(argument - 1) < 1e-6


def _to_string_array(texts: str | list[str]) -> np.ndarray[Any, Any]:
    return np.array(texts, dtype=object)


def _declare_vector(name: str, is_text: bool, doc_string: str = "") -> ValueInfoProto:
    element_type = TensorProto.STRING if is_text else TensorProto.DOUBLE
    return helper.make_tensor_value_info(name, element_type, ["rows"], doc_string)
