"""The `where` option: formula comparisons joined by `and`, `or` and `not`.

A comparison with a missing value is unknown, as in SQL. With 0.5 for unknown, between false and
true, this three-valued logic is a formula: `and` is `min`, `or` is `max` and `not x` is `1 - x`.
"""

import re
from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise

import numpy as np

from formulant.arrays import Booleans, Floats
from formulant.config.base import OptionError
from formulant.errors import InputError
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Apply, Expression, Number, get_column_names
from formulant.formula.parsing import parse_expression
from formulant.formula.tokens import Token, tokenize
from formulant.tables.columns import Values, get_kind
from formulant.tables.dates import parse_dates
from formulant.tables.table import Table

_UNKNOWN = 0.5
_CONNECTIVES = {"or": "max", "and": "min"}  # in ascending precedence
_DEPTH_CHANGES = {("symbol", "("): 1, ("symbol", ")"): -1}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d)")
_MAX_DEPTH = 50


class RowCondition:
    """A parsed condition on the columns `names`, which was given for `option`."""

    def __init__(self, text: str, names: Collection[str], option: str = "where") -> None:
        self._text, self._names = text, names
        self._date_names: set[str] = set()  # the columns that are compared with a date
        try:
            self.expression = self._parse_tokens(list(tokenize(text, names)), 0)
        except InputError as error:
            raise OptionError(f"`{option}` is invalid. {error}", option) from None
        self.column_names = get_column_names(self.expression)

    def compute_mask(self, table: Table) -> Booleans:
        """Return the mask of the rows for which the condition is true."""
        columns = {name: table[name] for name in self.column_names}
        try:
            for name in self._date_names:
                columns[name] = _count_microseconds(name, columns[name])
            values = evaluate(self.expression, columns)
        except InputError as error:
            raise OptionError(f"`where` is invalid. {error}", "where") from None
        if not columns or not np.isin(values, (0, _UNKNOWN, 1)).all():
            raise OptionError(
                f"`where` must be a condition on columns, such as depth < 5, got {self._text!r}.",
                "where",
            )
        return np.asarray(values == 1)

    def _parse_tokens(self, tokens: Sequence[Token], depth: int) -> Expression:
        """Parse all but the last of `tokens`, which marks the end of their text."""
        if len(tokens) == 1:
            raise InputError(f"A comparison must come at character {tokens[0].position + 1}.")
        if depth > _MAX_DEPTH:
            raise InputError(f"It is nested more than {_MAX_DEPTH} levels deep.")
        levels = list(accumulate(_DEPTH_CHANGES.get(token[:2], 0) for token in tokens[:-1]))
        words = [token.text.lower() if token.kind == "word" else None for token in tokens[:-1]]
        for connective, operator in _CONNECTIVES.items():
            if splits := [
                i for i, word in enumerate(words) if word == connective and not levels[i]
            ]:
                bounds = pairwise([-1, *splits, len(words)])
                operands = (tokens[start + 1 : stop + 1] for start, stop in bounds)
                parsed = [self._parse_tokens(operand, depth + 1) for operand in operands]
                return _join_operands(operator, parsed)
        if words[0] == "not":
            return Apply("-", (Number(1.0), self._parse_tokens(tokens[1:], depth + 1)))
        if len(levels) > 1 and all(levels[:-1]) and not levels[-1]:  # enclosed in parentheses
            return self._parse_tokens(tokens[1:-1], depth + 1)
        return Apply("fill", (self._parse_comparison(tokens), Number(_UNKNOWN)))

    def _parse_comparison(self, tokens: Sequence[Token]) -> Expression:
        start = tokens[0].position
        match tokens:
            case [_, Token("symbol", operator, stop), Token("label", text), _] if (
                operator in _COMPARISONS and _ISO_DATE.match(text)
            ):
                column = parse_expression(self._text[start:stop], self._names)
                (bound,) = parse_dates([text], None).local
                if np.isnat(bound):
                    raise InputError(f"{text!r} is not a valid date.")
                self._date_names.update(get_column_names(column))
                return Apply(operator, (column, Number(float(bound.astype(np.int64)))))
        return parse_expression(self._text[start : tokens[-1].position], self._names)


def _join_operands(operator: str, operands: Sequence[Expression]) -> Expression:
    """Join any number of operands by a binary operator, as a balanced tree."""
    if not (middle := len(operands) // 2):
        return operands[0]
    halves = (operands[:middle], operands[middle:])
    return Apply(operator, tuple(_join_operands(operator, half) for half in halves))


def _count_microseconds(name: str, dates: Values) -> Floats:
    if get_kind(dates) != "date":
        raise InputError(f"Column {name!r} is compared with a date, but does not hold dates.")
    return np.asarray((dates - np.datetime64(0, "us")) / np.timedelta64(1, "us"))
