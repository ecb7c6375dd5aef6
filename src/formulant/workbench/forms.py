"""The form of any config, and the options that a submitted form gives."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from formulant.config import Config, OptionError, OptionField
from formulant.config.common import ReadConfig
from formulant.config.parsers import parse_single_item
from formulant.errors import InputError

Form = Mapping[str, Sequence[str]]
Widget = Literal["checkbox", "choice", "lines", "run", "table", "text"]

FILTER_OPTIONS = ("exclude_rows", "where")
_RESERVED_INPUT_NAMES = ("task", "question", "table", "version", "run")


@dataclass(frozen=True)
class Input:
    """The control of an option, with its current text."""

    field: OptionField
    texts: Sequence[str] = ()
    choices: Mapping[str, str] | None = None
    """The label of each value, in place of the field's own choices."""

    @property
    def name(self) -> str:
        return get_input_name(self.field)

    @property
    def widget(self) -> Widget:
        option = self.field.option
        if option.is_path:
            return "run" if option.metavar == "RUN" else "table"
        if self.field.value_type is bool:
            return "checkbox"
        if self.choices is not None or (self.field.choices and not option.parse):
            return "choice"
        return "lines" if option.parse is parse_single_item else "text"

    @property
    def labels(self) -> Mapping[str, str]:
        return self.choices or {choice: choice for choice in self.field.choices}

    @property
    def text(self) -> str:
        return ("\n" if self.widget == "lines" else ",").join(self.texts)


@dataclass(frozen=True)
class FormLayout:
    """The controls of a config, by where the page shows them."""

    config_type: type[Config]
    main_options: Collection[str] = ()
    hidden_options: Collection[str] = ()
    form: Form = field(default_factory=dict)
    choices: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def get_input(self, name: str) -> Input:
        option = self.config_type.get_fields()[name]
        return Input(option, self.form.get(get_input_name(option), ()), self.choices.get(name))

    def list_inputs(
        self, section: Literal["positional", "main", "reading", "other"]
    ) -> list[Input]:
        return [
            self.get_input(name)
            for name, option in self.config_type.get_fields().items()
            if name not in self.hidden_options and self._get_section(option) == section
        ]

    def _get_section(self, option: OptionField) -> str:
        if option.option.is_positional:
            return "positional"
        if option.name in self.main_options or option.is_required:
            return "main"
        return "reading" if option.name in ReadConfig.get_fields() else "other"


@dataclass(frozen=True)
class Submission[ConfigType: Config]:
    config_type: type[ConfigType]
    texts: dict[str, list[str]]
    """What was typed for each option."""

    @classmethod
    def from_form(cls, config_type: type[ConfigType], form: Form) -> Submission[ConfigType]:
        texts = {}
        for name, option in config_type.get_fields().items():
            values = form.get(get_input_name(option), ())
            if Input(option).widget == "lines":
                values = [line for value in values for line in value.splitlines()]
            if values := [value.strip() for value in values if value.strip()]:
                texts[name] = values
        return cls(config_type, texts)

    def build_config(self, resolve_name: Callable[[OptionField, str], str] | None) -> ConfigType:
        """Parse the texts. `resolve_name` checks the name of a table or run, and gives its path."""
        fields, texts = self.config_type.get_fields(), dict(self.texts)
        for name, values in self.texts.items():
            if resolve_name and fields[name].option.is_path:
                try:
                    texts[name] = [resolve_name(fields[name], value) for value in values]
                except InputError as error:
                    raise OptionError(str(error), name) from None
        return self.config_type.from_texts(texts)

    def to_arguments(self, command: str, subject: str, *switches: str) -> list[str]:
        """Return the arguments of the equivalent command on the table or run `subject`."""
        fields, positionals, options = self.config_type.get_fields(), [subject], [*switches]
        for name, texts in self.texts.items():
            flag, is_switch = fields[name].flags[0], fields[name].value_type is bool
            if fields[name].option.is_positional:
                positionals += texts[-1:]
            else:
                options += [flag if is_switch else f"{flag}={text}" for text in texts]
        return build_arguments(command, positionals, options)


def get_value(form: Form, name: str) -> str:
    return next(iter(form.get(name, ())), "").strip()


def get_integer(form: Form, name: str) -> int:
    if not (text := get_value(form, name)).isdecimal() or len(text) > 15:
        raise InputError(f"{name} must be a non-negative integer, got {text!r}.")
    return int(text)


def get_input_name(option: OptionField) -> str:
    if option.option.is_positional and not option.option.is_path:
        return "question"  # one control holds the target of every task
    name = option.flags[0].removeprefix("--")
    return f"{name}-option" if name in _RESERVED_INPUT_NAMES else name


def parse_read_config(form: Form, *, is_filtered: bool = True) -> ReadConfig:
    texts = Submission.from_form(ReadConfig, form).texts
    names = texts.keys() if is_filtered else texts.keys() - FILTER_OPTIONS
    return ReadConfig.from_texts({name: texts[name] for name in names})


def build_arguments(command: str, positionals: list[str], options: list[str]) -> list[str]:
    """Order the arguments so that no positional one is read as an option."""
    if any(argument.startswith("-") for argument in positionals):
        return [command, *options, "--", *positionals]
    return [command, *positionals, *options]
