"""Each option is declared once, and reaches the command and Python."""

import inspect
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import pytest
from commands import formulant

import formulant as package
from formulant.config import Config, Option, OptionError
from formulant.registry import RUN_KINDS

TRAINABLE_KINDS = {name: kind for name, kind in RUN_KINDS.items() if kind.command}
ESTIMATORS = {
    "fit": ["FormulaRegressor", "FormulaClassifier"],
    "ensemble": ["FormulaEnsemble"],
    "rules": ["RuleClassifier", "SunriseClassifier", "RuleRegressor"],
    "forecast": ["Forecaster"],
    "dynamics": ["DynamicalSystem"],
}
SKLEARN_NAMES = {"seed": "random_state", "weights": "sample_weight", "group": "groups"}
# An estimator gets frames and y, not files and a target's name; `method` and `task` are its class.
NOT_ESTIMATOR_PARAMETERS = {
    "sheet",
    "encoding",
    "header_row",
    "exclude_rows",
    "future",
    "target",
    "method",
    "task",
}


class ExampleConfig(Config):
    count: Annotated[int, Option("", minimum=1, maximum=9)] = 1
    mode: Annotated[Literal["a", "b"] | None, Option("")] = None
    names: Annotated[tuple[str, ...], Option("")] = ()


@pytest.mark.parametrize("kind", TRAINABLE_KINDS.values(), ids=TRAINABLE_KINDS)
def test_every_option_has_a_flag(kind):
    words = set(formulant(kind.command, "--help").out.replace(",", " ").split())
    fields = kind.config_type.get_fields().values()
    assert {flag for field in fields if not field.option.is_positional for flag in field.flags} <= (
        words
    )


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_option_is_an_estimator_parameter(name):
    parameters = set()
    for estimator in (getattr(package, class_name) for class_name in ESTIMATORS[name]):
        parameters |= {*estimator().get_params(), *inspect.signature(estimator.fit).parameters}
    options = RUN_KINDS[name].config_type.get_fields().keys() - NOT_ESTIMATOR_PARAMETERS
    assert {SKLEARN_NAMES.get(option, option) for option in options} <= parameters


def test_text_and_python_values_give_the_same_config():
    typed = ExampleConfig.from_texts({"count": ["3"], "mode": ["B"], "names": ['x,"y,z"', "w"]})
    passed = ExampleConfig.from_values(count=np.int64(3), mode="b", names=["x", "y,z", "w"])
    assert typed == passed == ExampleConfig(count=3, mode="b", names=("x", "y,z", "w"))
    assert replace(typed, count=1, names=()).to_dict() == {"mode": "b"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"count": 0}, "`count` must be between 1 and 9, got 0."),
        ({"count": 2.5}, "`count` must be an integer, got 2.5."),
        ({"count": "many"}, "`count` must be an integer, got 'many'."),
        ({"mode": "c"}, "`mode` must be one of a, b, got 'c'."),
        ({"size": 1}, "Unknown option 'size'. The options are count, mode, names."),
    ],
)
def test_invalid_value_names_the_option(values, message):
    with pytest.raises(OptionError) as error:
        ExampleConfig.from_values(**values)
    assert str(error.value) == message


def test_option_of_another_kind_names_its_flag():
    assert "--bounds needs --ensemble" in formulant("fit", "a.csv", "y", "--bounds", "0,1").err
    outcome = formulant("fit", "a.csv", "y", "--ensemble", "--positive", "yes")
    assert "--positive cannot go with --ensemble" in outcome.err


def test_quoted_column_is_not_spelled_as_a_flag(tmp_path):
    (data := tmp_path / "data.csv").write_text("time,y\n1,2\n2,3\n")
    assert "  y = f(`time`) +\n" in formulant("fit", data, "y = f(`time`) +").err


def test_train_gives_the_result_of_the_command(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 3, (40, 3)), columns=["a", "b", "unused"])
    frame["y"] = frame.a * frame.b + rng.normal(0, 0.05, 40)
    frame.to_csv(data := tmp_path / "data.csv", index=False)
    options = ["--work", 20, "--ignore", "unused", "--where", "a < 2.8", "--max-size", 9]
    expected = formulant("fit", data, "y", *options, "--out", tmp_path / "run", "--json").json
    model = package.train(
        "fit", frame, relation="y", work=20, ignore="unused", where="a < 2.8", max_size=9
    )
    assert str(model.formula_) == expected["formula"]
    assert model.result.rows.usable == expected["rows"] == (frame.a < 2.8).sum()
