"""The parser of formulas. It never executes its input."""

import math
import re
from collections.abc import Collection, Iterable
from functools import cached_property

from formulant.errors import InputError
from formulant.formula.definitions import MAX_ARITY, get_operator
from formulant.formula.expression import (
    TIME_FUNCTIONS,
    Apply,
    Call,
    Column,
    Definition,
    Expression,
    Label,
    Number,
    Unknown,
    get_arguments,
)
from formulant.formula.lookups import make_lookup
from formulant.formula.names import find_nearest_name, match_names, normalize_name, suggest_name
from formulant.formula.operators import OPERATORS, Precedence
from formulant.formula.printing import (
    CONSTANTS,
    UNKNOWN_NAME,
    escape_unprintable,
    get_operand_precedences,
    quote_name,
)
from formulant.formula.tokens import LOOKUP_USAGE, Token, make_syntax_error, tokenize

# Python compares, hashes and pickles trees recursively; this many levels fit its stack.
MAX_DEPTH = 200

_SIDE_SEPARATOR = re.compile(r"(?<![<>=!])=(?!=)")
_ALIASES = {"ln": "log", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "d": "D"}
_EQUIVALENT_EXPRESSIONS = {
    "log10": "log(x)/log(10)",
    "pow": "x^y",
    "square": "x^2",
    "cube": "x^3",
    "sgn": "(x > 0) - (x < 0)",
    "sign": "(x > 0) - (x < 0)",
}
_FUNCTIONS = (*(name for name in OPERATORS if name.isidentifier()), *TIME_FUNCTIONS, "lookup")
_RESERVED_NAMES = {*_FUNCTIONS, *_ALIASES, *CONSTANTS, "default", "where", "sum", "log_abs"}


class Parser:
    """A precedence-climbing parser of expressions."""

    def __init__(
        self,
        text: str,
        columns: Collection[str] | None,
        *,
        allow_unknowns: bool = False,
        parameters: Collection[str] = (),
        definitions: Iterable[Definition] = (),
    ) -> None:
        self._definitions = {definition.name.lower(): definition for definition in definitions}
        self._parameters = parameters
        self._text = text
        self._columns = None if columns is None else dict.fromkeys(columns)
        self._allow_unknowns = allow_unknowns
        self._tokens = tokenize(text, self._columns or ())
        self._next = next(self._tokens)
        self._nesting = 0
        self._last_unknown: Token | None = None
        # By the identity of each node, which the entry keeps alive: its token and its height.
        self._node_records: dict[int, tuple[Expression, Token, int]] = {}

    @property
    def position(self) -> int:
        """The index in the text of the next token."""
        return self._next.position

    def parse_expression(self) -> Expression:
        expression = self._parse_operation(Precedence.COMPARISON)
        self._reject_labels((expression,))
        return expression

    def parse_definition(self) -> Definition:
        """Parse `name(a, b) = body`. Later expressions and definitions can call it."""
        token, *parameters = self._parse_signature()
        key, names = token.text.lower(), tuple(parameter.text for parameter in parameters)
        if key in _RESERVED_NAMES or UNKNOWN_NAME.fullmatch(key):
            raise self.make_error(token, f"the name {token.text} is reserved. Choose another.")
        if len(names) > MAX_ARITY:
            message = f"an operator has at most {MAX_ARITY} arguments, got {len(names)}."
            raise self.make_error(token, message)
        for index, parameter in enumerate(parameters):
            if parameter.text in (*names[:index], *CONSTANTS):
                raise self.make_error(parameter, "this name is already in use.")
        definition = Definition(token.text, names, self.parse_expression())
        if self._definitions.setdefault(key, definition) != definition:
            raise self.make_error(token, f"{token.text} already has another definition.")
        return definition

    def accept_symbol(self, symbol: str) -> bool:
        """Consume `symbol` if it is the next token."""
        is_next = self._next[:2] == ("symbol", symbol)
        if is_next:
            self._consume_token()
        return is_next

    def expect_end(self) -> None:
        if self._next.kind != "end":
            raise self._make_unexpected_token_error()

    def make_error(self, location: Token | Expression, message: str) -> InputError:
        token = location if isinstance(location, Token) else self._node_records[id(location)][1]
        return make_syntax_error(self._text, token.position, message)

    @cached_property
    def _columns_by_key(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self._columns or ():
            groups.setdefault(normalize_name(name), []).append(name)
        return groups

    def _consume_token(self) -> Token:
        token = self._next
        self._next = next(self._tokens, token)
        return token

    def _parse_signature(self) -> list[Token]:
        """Consume `name(a, b) =`, and return the tokens of the name and the parameters."""
        words = [self._consume_token()]
        while self.accept_symbol("(" if len(words) == 1 else ","):
            words.append(self._consume_token())
        is_closed = len(words) > 1 and self.accept_symbol(")") and self.accept_symbol("=")
        if not is_closed or not all(
            word.kind == "word" and word.text.isidentifier() for word in words
        ):
            raise self.make_error(words[0], "write a definition as in cube(u) = u^3.")
        return words

    def _parse_operation(self, min_precedence: int) -> Expression:
        """Parse an operand and the following operators of at least `min_precedence`."""
        self._nesting += 1
        self._check_depth(self._nesting, self._next)
        left = self._parse_operand()
        has_compared = False
        while self._next.kind == "symbol" and (operator := OPERATORS.get(self._next.text)):
            if operator.precedence < min_precedence:
                break
            if has_compared:
                suggestion = "write (a < x)*(x < b) for a < x < b."
                raise self.make_error(self._next, f"comparisons do not chain: {suggestion}")
            has_compared = operator.precedence == Precedence.COMPARISON
            token = self._consume_token()
            right = self._parse_operation(get_operand_precedences(operator.precedence)[1])
            if operator.name in ("==", "!=") and isinstance(left, Label):
                left, right = right, left
            left = self._record_node(Apply(operator.name, (left, right)), token)
        self._nesting -= 1
        return left

    def _parse_operand(self) -> Expression:
        token = self._consume_token()
        match token.kind, token.text:
            case "number", digits:
                if math.isinf(float(digits)):
                    raise self.make_error(token, "this number is too large.")
                return self._record_node(Number(float(digits)), token)
            case "label", text:
                return self._record_node(Label(text), token)
            case "word", _ if self.accept_symbol("("):
                return self._record_node(self._parse_call(token), token)
            case "word" | "column", _:
                return self._record_node(self._resolve_name(token), token)
            case "symbol", "+":
                return self._parse_operation(Precedence.SIGN)
            case "symbol", "-":
                is_parenthesized = self._next[:2] == ("symbol", "(")
                operand = self._parse_operation(Precedence.SIGN)
                if isinstance(operand, Number) and not is_parenthesized:
                    return self._record_node(Number(-operand.value), token)
                return self._record_node(Apply("neg", (operand,)), token)
            case "symbol", "(":
                inner = self._parse_operation(Precedence.COMPARISON)
                self._expect_closing_parenthesis(token)
                return inner
        raise self.make_error(token, "a number, a column or a bracket must come here.")

    def _resolve_name(self, token: Token) -> Column | Number | Unknown:
        name = token.text
        if name in self._parameters:
            self._last_unknown = token
            return Unknown(name, ())
        if token.kind == "word" and name in CONSTANTS and name not in (self._columns or ()):
            return Number(CONSTANTS[name])
        if self._columns is None:
            return Column(name)
        matches = (
            [name] if name in self._columns else self._columns_by_key.get(normalize_name(name), [])
        )
        if len(matches) == 1:
            return Column(matches[0])
        if matches:
            raise self.make_error(token, f"this could be {' or '.join(map(quote_name, matches))}.")
        if token.kind == "word" and (name in _FUNCTIONS or name == "f"):
            raise self.make_error(token, f"{name} is a function: write {name}(...).")
        suggestion = suggest_name(name, self._columns)
        if self._allow_unknowns and _SIDE_SEPARATOR.search(self._text, 0, token.position):
            suggestion += " If it is a constant to be fitted, list it in `parameters`."
        raise self.make_error(token, f"there is no column {quote_name(name[:80])}. {suggestion}")

    def _parse_call(self, token: Token) -> Apply | Unknown:
        name = _ALIASES.get(token.text.lower(), token.text.lower())
        is_unknown = UNKNOWN_NAME.fullmatch(name)
        if is_unknown and not self._allow_unknowns:
            raise self.make_error(token, f"{name} is an unknown function, which only `fit` takes.")
        definition = self._definitions.get(name)
        if not (is_unknown or definition or name in _FUNCTIONS):
            raise self._make_unknown_function_error(token)
        if name == "lookup":
            return self._parse_lookup(token)
        arguments = []
        if not self.accept_symbol(")"):
            arguments.append(self._parse_operation(Precedence.COMPARISON))
            while self.accept_symbol(","):
                arguments.append(self._parse_operation(Precedence.COMPARISON))
            self._expect_closing_parenthesis(token)
        if is_unknown:
            self._last_unknown = token
            return Unknown(name, tuple(arguments))
        if name in TIME_FUNCTIONS:
            return self._make_time_term(name, arguments, token)
        node = (
            Call(definition.name, tuple(arguments), definition)
            if definition
            else Apply(name, tuple(arguments))
        )
        operator, count = get_operator(node), len(arguments)
        if count < operator.arity or (count > operator.arity and not operator.variadic):
            expected = f"{operator.arity}{' or more' * operator.variadic} argument"
            expected += "s" * (operator.arity > 1)
            raise self.make_error(token, f"{name} takes {expected}, got {count}.")
        return node

    def _parse_lookup(self, token: Token) -> Apply:
        column = self._parse_operation(Precedence.COMPARISON)
        if not (isinstance(column, Column) and self.accept_symbol(",")):
            raise self.make_error(token, LOOKUP_USAGE)
        values: dict[str, float] = {}
        while self._next.kind == "entry":
            entry = self._consume_token()
            if entry.text in values:
                raise self.make_error(entry, "this label occurs twice.")
            if not entry.text:
                raise self.make_error(entry, "an empty label is missing, and gets the default.")
            if math.isinf(entry.value):
                raise self.make_error(entry, "the number of this label is too large.")
            values[entry.text] = entry.value
        default = self._parse_operation(Precedence.COMPARISON) if values else None
        if not isinstance(default, Number):
            raise self.make_error(token, LOOKUP_USAGE)
        self._expect_closing_parenthesis(token)
        lookup = make_lookup(column.name, values, values.values(), default.value)
        for argument in lookup.arguments:
            self._record_node(argument, token)
        return lookup

    def _make_unknown_function_error(self, token: Token) -> InputError:
        name = token.text[:80]
        if name in self._parameters:
            suggestion = f"To multiply by the parameter, write {name}*(...)."
        elif match_names(name, self._columns or ()):
            suggestion = f"To multiply by the column, write {name}*(...)."
        elif equivalent := _EQUIVALENT_EXPRESSIONS.get(name.lower()):
            suggestion = f"Write {equivalent}."
        elif nearest := find_nearest_name(name, [*_FUNCTIONS, *self._definitions]):
            suggestion = f"Did you mean {nearest}?"
        else:
            suggestion = "Unknown functions are called f, f0, f1 and so on; `define` adds others."
        return self.make_error(token, f"there is no function {name}. {suggestion}")

    def _make_time_term(self, name: str, arguments: list[Expression], token: Token) -> Apply:
        if (unknown := self._last_unknown) and unknown.position > token.position:
            subject = "a parameter" if unknown.text in self._parameters else "an unknown function"
            raise self.make_error(unknown, f"{subject} cannot occur inside {name}.")
        if name == "elapsed":
            if len(arguments) != 1 or not isinstance(arguments[0], Column):
                raise self.make_error(token, "write elapsed(t), where t is a column of dates.")
            return Apply(name, tuple(arguments))
        match arguments:
            case [series, Column() as time] | [series, Column() as time, Number(1)] if name == "D":
                return Apply(name, (series, time))
            case [_, Column(), Number(2)] if name == "D":
                return Apply(name, tuple(arguments))
            case [_, Number(row_count)] if (
                name != "D" and row_count >= 1 and row_count.is_integer()
            ):
                return Apply(name, tuple(arguments))
        if name == "D":
            raise self.make_error(token, "write D(x, t) or D(x, t, 2), where t is a column.")
        raise self.make_error(token, f"write {name}(x, n), where n is a positive integer.")

    def _expect_closing_parenthesis(self, opening: Token) -> None:
        if self._next.kind == "end":
            raise self.make_error(opening, "the bracket opened here is never closed.")
        if not self.accept_symbol(")"):
            raise self._make_unexpected_token_error()

    def _make_unexpected_token_error(self) -> InputError:
        token = self._next
        if token.kind != "symbol" or token.text == "(":
            message = "an operator such as * must come before this."
        elif token.text == ")":
            message = "this bracket was never opened."
        elif token.text == "=":
            message = "= only separates the two sides of a relation. To compare, write ==."
        else:
            message = (
                f"{token.text!r} cannot come here. Decimals are written with a point,"
                " and thousands without a separator."
            )
        return self.make_error(token, message)

    def _record_node(self, node: Expression, token: Token) -> Expression:
        match node:
            case Apply("==" | "!=", (Column(), Label())):
                pass
            case _:
                self._reject_labels(get_arguments(node))
        height = 1 + max(
            (self._node_records[id(part)][2] for part in get_arguments(node)), default=0
        )
        self._check_depth(height, token)
        self._node_records[id(node)] = (node, token, height)
        return node

    def _reject_labels(self, nodes: tuple[Expression, ...]) -> None:
        for node in nodes:
            if isinstance(node, Label):
                raise self.make_error(
                    node,
                    'quoted text can only be compared with a column, as in site == "A". '
                    f"A column's name goes in backticks: `{escape_unprintable(node.text[:80])}`.",
                )

    def _check_depth(self, depth: int, token: Token) -> None:
        if depth > MAX_DEPTH:
            limit = f"more than {MAX_DEPTH} levels deep (each term of a sum is a level)"
            raise self.make_error(token, f"the formula is {limit}.")
