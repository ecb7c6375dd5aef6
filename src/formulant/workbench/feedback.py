"""The library's messages as the page shows them: with labels, beside a field, or as a question."""

import re
from collections.abc import Iterable
from functools import cache

import msgspec

from formulant.api.actions import RUN_ACTIONS
from formulant.config import Config, spell_options
from formulant.errors import InputError
from formulant.registry import RUN_KINDS
from formulant.workbench.forms import Form, get_input_name, get_value

# The reader offers each reading of an ambiguous cell as "thousands (`decimal=.`)".
_READING = re.compile(r"(\S+) \(`(decimal|date_order)=([^`]+)`\)")
_QUESTIONS = {"decimal": "Decimals or thousands?", "date_order": "Day or month first?"}
_DATE_ORDERS = {"dmy": "Day first", "mdy": "Month first", "ymd": "Year first"}
_COMMAND = re.compile(r"`formulant (\w+)[^`]*`")
# Runs of format 1 stored their notes with flags.
_FLAG = re.compile(r"(?<![\w-])`?(--[a-z][a-z-]*)(?:[ =]([^`\n]+)`|`?)")


class Answer(msgspec.Struct, frozen=True):
    """A button that sets the control `field` to `value`."""

    label: str
    field: str
    value: str


class Feedback(msgspec.Struct):
    message: str
    field: str = ""
    """The name of the control beside which it is shown."""
    answers: list[Answer] = msgspec.field(default_factory=list)


def describe_error(error: InputError, config_type: type[Config], form: Form) -> Feedback:
    """Attribute `error` to its option, a filled field that it names, or else the target."""
    if question := build_question(str(error)):
        return question
    fields = config_type.get_fields()
    filled_names = [
        name
        for name in re.findall(r"`(\w+)[`=]", str(error))
        if name in fields and get_value(form, get_input_name(fields[name]))
    ]
    positional_names = [name for name in fields if fields[name].option.is_positional]
    candidates = [getattr(error, "option", None), *filled_names, *positional_names]
    name = next((name for name in candidates if name in fields), None)
    return Feedback(str(error), get_input_name(fields[name]) if name else "")


def build_question(message: str) -> Feedback | None:
    """Turn the message on an ambiguous number or date into a question with its answers."""
    if not (readings := _READING.findall(message)):
        return None
    answers = [
        Answer(
            f"{_DATE_ORDERS[value]}: {word}" if value in _DATE_ORDERS else word.capitalize(),
            option.replace("_", "-"),
            value,
        )
        for word, option, value in readings
    ]
    question = f"{_QUESTIONS[readings[0][1]]} {_READING.sub(r'\1', message)}"
    return Feedback(question, answers=answers)


def list_questions(messages: Iterable[str]) -> list[Feedback]:
    """Return one question for each option, however many columns it settles."""
    questions = filter(None, map(build_question, messages))
    return list({item.answers[0].field: item for item in reversed(list(questions))}.values())


def spell_labels(text: str, config_type: type[Config] = Config) -> str:
    """Write each option as the label of its field, and each command as that of its button.

    Tasks may label an option differently, so the label in `config_type` takes precedence.
    """
    labels = _collect_labels() | {
        name: option.label for name, option in config_type.get_fields().items()
    }

    def spell(key: str, value: str | None) -> str | None:
        if key not in labels:
            return None
        return f"“{labels[key]}”" + f" as {value}" * (value is not None)

    text = _COMMAND.sub(lambda match: spell(f"formulant {match[1]}", None) or match[0], text)
    text = _FLAG.sub(lambda match: spell(match[1], match[2]) or match[0], text)
    return spell_options(text, spell)


@cache
def _collect_labels() -> dict[str, str]:
    kinds = [kind for kind in reversed(RUN_KINDS.values()) if kind.command]
    labels = {f"formulant {name}": name.capitalize() for name in ("refit", "resume")}
    labels |= {f"formulant {name}": action.label for name, action in RUN_ACTIONS.items()}
    for kind in kinds:
        keys = [kind.flag, f"--{kind.flag}"] if kind.flag else [f"formulant {kind.command}"]
        labels |= dict.fromkeys(keys, kind.label)
    config_types: list[type[Config]] = [action.config_type for action in RUN_ACTIONS.values()]
    for config_type in (*config_types, *(kind.config_type for kind in kinds)):
        for name, option in config_type.get_fields().items():
            labels |= dict.fromkeys((name, *option.flags), option.label)
    return labels
