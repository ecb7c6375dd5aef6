"""The base class of configs, and the metadata that declares each option."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, starmap
from types import NoneType
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Literal,
    NoReturn,
    Self,
    Union,
    cast,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec

from formulant.config.parsers import PARSERS
from formulant.errors import InputError

# An indented line quotes the user's formula, in which backticks enclose a column's name.
_OPTION_REFERENCE = re.compile(r"`(\w+)(?:=([^`]+))?`|^  .*", re.MULTILINE)
_TYPE_NAMES = {bool: "True or False", int: "an integer", float: "a number", str: "a string"}


class OptionError(InputError):
    """An option has an invalid value. `option` is the name of its field."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


@dataclass(frozen=True)
class Option:
    """The `Annotated` metadata of a config field."""

    help: str
    metavar: str | None = None
    """`COL` makes the workbench offer the table's columns."""
    _: dataclasses.KW_ONLY
    label: str | None = None
    """The field's label in the workbench; by default its name."""
    default_text: str | None = None
    """Describes a default that depends on the data."""
    minimum: float | None = None
    maximum: float | None = None
    above: float | None = None
    below: float | None = None
    parse: Callable[[str], Any] | None = None
    """Converts typed text, or raises `ValueError` with the rest of "`name` must be ..."."""
    choices: tuple[str, ...] = ()
    """The values to offer, where `parse` accepts more than a `Literal` could list."""
    flags: tuple[str, ...] = ()
    """Only where they differ from `--field-name`."""
    is_positional: bool = False
    is_path: bool = False
    """The workbench never accepts a path."""


@dataclass(frozen=True)
class OptionField:
    """A field of a config, with what its annotation declares."""

    name: str
    annotation: Any
    default: Any
    option: Option

    @property
    def flags(self) -> tuple[str, ...]:
        return self.option.flags or (f"--{self.name.replace('_', '-')}",)

    @property
    def label(self) -> str:
        return self.option.label or self.name.replace("_", " ").capitalize()

    @property
    def value_type(self) -> Any:
        """The first member of the annotation, without its parameters: `tuple`, `Literal`, `int`."""
        return get_origin(self._member) or self._member

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self._member) if self.value_type is Literal else self.option.choices

    @property
    def is_required(self) -> bool:
        return self.default is dataclasses.MISSING

    @property
    def is_repeatable(self) -> bool:
        is_sequence = self.value_type is tuple and ... in get_args(self._member)
        return is_sequence or self.value_type is dict

    @property
    def default_text(self) -> str | None:
        is_shown = type(self.default) in (int, float, str)
        return self.option.default_text or (str(self.default) if is_shown else None)

    def parse(self, texts: Sequence[str]) -> Any:
        """Convert the text of each occurrence of the option."""
        parser = self.option.parse or PARSERS[self.value_type]
        values = []
        for text in texts:
            try:
                values.append(parser(text))
            except ValueError as error:
                raise self._make_error(str(error), text) from None
        if not self.is_repeatable:
            return values[-1]
        if self.value_type is dict:
            return dict(chain.from_iterable(value.items() for value in values))
        return tuple(chain.from_iterable(values))

    def convert(self, value: Any) -> Any:
        """Convert a Python value. A string is a single item where a sequence is expected."""
        if isinstance(value, str) and (self.option.parse or self.value_type is not tuple):
            return self.parse([value])
        if value is None and self.default is not dataclasses.MISSING and self.is_repeatable:
            return self.default
        if self.value_type is tuple and self.is_repeatable:
            if isinstance(value, Mapping):
                return tuple(starmap(_format_pair, value.items()))
            is_sequence = isinstance(value, Iterable) and not isinstance(value, str)
            return tuple(map(str, value if is_sequence else [value]))
        try:
            return msgspec.convert(msgspec.to_builtins(value, enc_hook=_unwrap), self.annotation)
        except msgspec.ValidationError, TypeError:
            expected = _TYPE_NAMES.get(self.value_type) or self._describe_domain()
            raise self._make_error(expected or f"like {self.option.metavar}", value) from None

    def validate(self, value: Any) -> None:
        option = self.option
        if option.choices and value is not None:
            self.parse([str(value)])
            return
        if isinstance(value, int | float):
            is_valid = (
                (option.minimum is None or value >= option.minimum)
                and (option.maximum is None or value <= option.maximum)
                and (option.above is None or value > option.above)
                and (option.below is None or value < option.below)
            )
        else:
            is_valid = value is None or not self.choices or value in self.choices
        if not is_valid:
            raise self._make_error(self._describe_domain(), value)

    @property
    def _member(self) -> Any:
        is_union = get_origin(self.annotation) is Union
        members = get_args(self.annotation) if is_union else (self.annotation,)
        return next(member for member in members if member is not NoneType)

    def _describe_domain(self) -> str:
        if self.choices:
            return f"one of {', '.join(self.choices)}"
        option = self.option
        if option.minimum is not None and option.maximum is not None:
            return f"between {option.minimum:,} and {option.maximum:,}"
        bounds = {
            "at least": option.minimum,
            "above": option.above,
            "at most": option.maximum,
            "below": option.below,
        }
        return " and ".join(
            f"{relation} {bound:,}" for relation, bound in bounds.items() if bound is not None
        )

    def _make_error(self, expected: str, value: Any) -> OptionError:
        return OptionError(f"`{self.name}` must be {expected}, got {value!r}.", self.name)


_declare_fields = dataclass(init=False, repr=False, eq=False, kw_only=True)


@dataclass_transform(
    frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,)
)
@_declare_fields
class Config:
    """A flat, frozen dataclass whose fields are annotated with `Option`.

    A subclass needs no decorator, and checks combinations of options in `__post_init__`, after
    calling this one. Subclasses inherit the special methods: every command imports every config,
    and generating those methods for each would take a third of the command's start-up time.
    """

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        _declare_fields(cls)

    def __init__(self, **values: Any) -> None:
        for name, field in self.__dataclass_fields__.items():
            value = values.pop(name) if name in values else _get_default(field)
            if value is dataclasses.MISSING:
                raise TypeError(f"{type(self).__name__} requires the argument {name!r}.")
            vars(self)[name] = value
        if values:
            raise TypeError(f"{type(self).__name__} has no field {next(iter(values))!r}.")
        self.__post_init__()

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise dataclasses.FrozenInstanceError(f"Cannot assign to {name!r} of a config.")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({arguments})"

    def __post_init__(self) -> None:
        for field in self.get_fields().values():
            field.validate(getattr(self, field.name))

    @classmethod
    def get_fields(cls) -> dict[str, OptionField]:
        """Return the fields by name, those of the most specific class first."""
        return _collect_fields(cast(type, cls))

    @classmethod
    def from_texts(cls, texts: Mapping[str, Sequence[str]]) -> Self:
        """Build the config from a command line or a form. An option without text is defaulted."""
        fields = cls.get_fields()
        values = {name: fields[name].parse(typed) for name, typed in texts.items() if typed}
        cls._check_required(values)
        # The switch of a field that is true by default, such as `--no-catalog`, turns it off.
        values |= {name: not values[name] for name in values if fields[name].default is True}
        return cls(**values)

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Build the config from the arguments of a Python call."""
        fields = cls.get_fields()
        if unknown_names := sorted(values.keys() - fields.keys()):
            raise OptionError(
                f"Unknown option {unknown_names[0]!r}. The options are {', '.join(fields)}."
            )
        cls._check_required(values)
        return cls(**{name: fields[name].convert(value) for name, value in values.items()})

    def to_dict(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, as they are stored."""
        return {
            name: msgspec.to_builtins(value)
            for name, field in self.get_fields().items()
            if (value := getattr(self, name)) != field.default
        }

    @classmethod
    def _check_required(cls, values: Mapping[str, Any]) -> None:
        for name, field in cls.get_fields().items():
            if field.is_required and name not in values:
                raise OptionError(f"`{name}` is required.", name)


def spell_options(text: str, spell: Callable[[str, str | None], str | None]) -> str:
    """Rewrite each reference to an option in `text` for the interface that shows it.

    Library code refers to an option as `name` or `name=value`, in backticks, which is also how
    Python shows it. `spell` gets the name and the value, and returns None for an unknown name.
    """
    return _OPTION_REFERENCE.sub(
        lambda match: (match[1] and spell(match[1], match[2])) or match[0], text
    )


@cache
def _collect_fields(config_type: type) -> dict[str, OptionField]:
    hints = get_type_hints(config_type, include_extras=True)
    declared = {field.name: field for field in dataclasses.fields(config_type)}
    fields = {}
    bases = [base for base in config_type.__mro__ if base not in Config.__mro__]
    for name in chain.from_iterable(base.__annotations__ for base in bases):
        annotation, option = get_args(hints[name])
        fields[name] = OptionField(name, annotation, _get_default(declared[name]), option)
    return fields


def _get_default(field: dataclasses.Field[Any]) -> Any:
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()


def _format_pair(name: Any, value: Any) -> str:
    """Write an item of a mapping as it is typed: `name`, `name=value` or `name=low:high`."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        value = ":".join("" if part is None else str(part) for part in value)
    return str(name) if value is None else f"{name}={value}"


def _unwrap(value: Any) -> Any:
    """Convert the NumPy values that a grid search passes, without importing NumPy."""
    if not hasattr(value, "tolist"):
        raise TypeError(type(value).__name__)
    return value.tolist()
