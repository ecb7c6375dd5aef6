"""The inputs of an exported model, and the forms in which a consumer loads their values."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from formulant.formula.calculation import Calculation
from formulant.formula.evaluation import format_number_label, get_input_name, list_spellings
from formulant.formula.expression import (
    Apply,
    Column,
    Label,
    LookupTable,
    iter_postorder,
    make_call,
)

if TYPE_CHECKING:
    from formulant.tables import Schema

_RESERVED_IDENTIFIERS = ("na_real_", "na_integer_", "na_character_", "na_complex_")
_DECIMAL_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)")
# In the other languages, `elapsed(COL)` is an input of its own.
_LANGUAGES_WITH_DATES = ("python", "r", "javascript", "sql", "excel")
_BOOLEAN_WORDS = {"true": True, "false": False}
# The words that a language's CSV reader converts to Booleans, where they are not the above.
_BOOLEAN_WORDS_BY_LANGUAGE = {
    "r": _BOOLEAN_WORDS | {"t": True, "f": False},
    "sql": dict.fromkeys(("true", "t", "yes", "y", "on"), True)
    | dict.fromkeys(("false", "f", "no", "n", "off"), False),
}


@dataclass(frozen=True)
class Input:
    """A column that a program reads, with the reading rules of the model's schema."""

    identifier: str
    column: str
    is_text: bool
    labels: frozenset[str] = frozenset()
    missing_codes: tuple[float, ...] = ()
    missing_labels: tuple[str, ...] = ()
    case_variants: tuple[str, ...] = ()
    origin: str | None = None
    """If `column` holds dates, the instant in ISO 8601 from which their days are counted."""
    is_optional: bool = False
    remark: str = ""
    """What the caller must supply, where the name of `column` does not say it."""

    @property
    def name(self) -> str:
        """The name by which the calculation refers to the values."""
        return (
            get_input_name(make_call("elapsed", Column(self.column)))
            if self.origin
            else self.column
        )

    def list_loaded_texts(self, label: str, language: str) -> list[str]:
        """Return `label` and the texts that type inference in a CSV reader turns it into.

        DuckDB loads `yes` as `true`, R loads `F` as `FALSE`, and most load `007` as `7`.
        """
        texts = list(list_spellings(label))
        words = _BOOLEAN_WORDS_BY_LANGUAGE.get(language, _BOOLEAN_WORDS)
        if (boolean := words.get(label.lower())) is not None:
            text = str(boolean)
            forms = {"python": [text], "r": [text.upper()], "excel": [text.upper(), f"{boolean:d}"]}
            texts += forms.get(language, [text.lower()])
        elif len(label) <= 15 and _DECIMAL_NUMBER.fullmatch(label):
            texts.append(format_number_label(float(label)))
            if language == "sql":
                texts.append(repr(float(label)))
        return [
            text
            for text in dict.fromkeys(texts)
            if text not in self.labels or text in list_spellings(label)
        ]


def list_inputs(
    calculation: Calculation, schema: Schema | None, language: str | None
) -> tuple[Input, ...]:
    """Return the inputs of `calculation`, in order of first appearance."""
    kinds = calculation.inputs
    column_schemas = {column.name: column for column in schema.columns} if schema else {}
    tested_labels: dict[str, set[str]] = {name: set() for name in kinds}
    lagged_columns, date_columns = {}, {}
    for node in iter_postorder(calculation.outputs.values()):
        match node:
            case Apply(_, (Column(name), Label(text))) if name in kinds:
                tested_labels[name].add(text)
            case Apply(_, (Column(name), LookupTable() as table)):
                tested_labels[name].update(table.labels)
            case Apply("delay", (Column(name), _)):
                lagged_columns[get_input_name(node)] = name
            case Apply("elapsed", (Column(name),)):
                date_columns[get_input_name(node)] = column_schemas.get(name)

    inputs = []
    for (name, is_text), identifier in zip(kinds.items(), make_identifiers(kinds), strict=True):
        if dates := date_columns.get(name):
            inputs.append(
                Input(identifier, dates.name, is_text, origin=dates.origin)
                if language in _LANGUAGES_WITH_DATES
                else Input(identifier, name, is_text, remark=f"days since {dates.origin}")
            )
            continue
        labels, variants = tested_labels[name], _find_case_variants(name, kinds)
        missing_codes: tuple[float, ...] = ()
        missing_labels: tuple[str, ...] = ()
        if column := column_schemas.get(name) or column_schemas.get(lagged_columns.get(name, name)):
            labels |= set(column.labels)
            variants = _find_case_variants(name, [*kinds, *column.case_variants])
            missing_codes, missing_labels = column.missing_codes, column.missing_labels
            # pandas and R load `NA` as a missing value themselves.
            if language in ("sql", "excel") and "NA" not in labels and not column.keeps_na_labels:
                missing_labels += ("NA",)
        inputs.append(
            Input(
                identifier,
                name,
                is_text,
                frozenset(labels),
                missing_codes,
                missing_labels,
                variants,
                is_optional=column is not None and column.is_optional,
            )
        )
    return tuple(inputs)


def make_identifiers(names: Iterable[str]) -> list[str]:
    """Return ASCII identifiers, distinct in any case. A final underscore avoids reserved words."""
    used = set(_RESERVED_IDENTIFIERS)
    identifiers = []
    for name in names:
        letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        stem = "_".join(re.findall("[A-Za-z0-9]+", letters))[:40].rstrip("_")
        stem = stem if stem[:1].isalpha() else f"v{stem}"
        identifier, count = f"{stem}_", 1
        while identifier.lower() in used:
            count += 1
            identifier = f"{stem}{count}_"
        used.add(identifier.lower())
        identifiers.append(identifier)
    return identifiers


def _find_case_variants(name: str, names: Iterable[str]) -> tuple[str, ...]:
    """Return the other names that differ from `name` only in the case of ASCII letters."""
    key = name.encode().lower()
    variants = (other for other in names if other != name and other.encode().lower() == key)
    return tuple(dict.fromkeys(variants))
