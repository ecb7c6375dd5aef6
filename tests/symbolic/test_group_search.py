"""A search under `by`: one structure for all groups, and the constants that vary among them."""

import msgspec
import numpy as np
import pandas as pd
import pytest

from formulant import Formula, FormulaRegressor
from formulant.formula.parsing import parse_expression, parse_template
from formulant.formula.printing import to_text
from formulant.runs import RunContext
from formulant.symbolic.config import FitConfig
from formulant.symbolic.group_search.records import GroupSample
from formulant.symbolic.group_search.selection import StructureFitter
from formulant.symbolic.group_search.structures import Structure, StructureBuilder
from formulant.symbolic.regression.objective import WorkCounter
from formulant.symbolic.regression.problem import CurveProblem
from formulant.symbolic.training import prepare_fit
from formulant.tables import as_table

WORK = 500


def make_decays(group_count, noise=0.03):
    """Return decays with one rate, and the amplitude of each group."""
    rng = np.random.default_rng(0)
    amplitudes = rng.uniform(2, 9, group_count)
    groups = np.repeat(np.arange(group_count), 10)
    t = rng.uniform(0, 6, len(groups))
    y = amplitudes[groups] * np.exp(-0.6 * t) + noise * rng.normal(size=len(t))
    return pd.DataFrame({"t": t, "Subject": groups + 1, "y": y}), amplitudes


def select_model(template, starts, frame):
    inputs = {parse_expression("t"): frame.t.to_numpy()}
    structure = Structure(parse_template(template, starts), starts)
    curve = CurveProblem(structure.template, inputs, frame.y.to_numpy(), ())
    sample = GroupSample(curve, frame.Subject.to_numpy() - 1, {}, {})
    return StructureFitter(sample, structure, WorkCounter()).select_model()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t/(t + 0.3)", ["c1*t/(t + c2)"]),
        ("2*g*exp(-0.5*t*g^2)", ["c1*exp(c2*t)"]),
        ("g + 2*t^2 + 3", ["c1*t^2 + c2", "c1*(c2*t^2 + c3)"]),
        ("2*t - 6", ["c1*t - c2", "c1*(t - c2)"]),
    ],
)
def test_constants_become_parameters(body, expected):
    builder = StructureBuilder(parse_template("f(t)", ()), (), {"g": np.array([1.0, 2.0])})
    structures = builder.build_structures({"f": parse_expression(body)})
    assert [to_text(structure.template) for structure in structures] == expected


def test_only_the_constant_that_differs_varies():
    frame, amplitudes = make_decays(12)
    model = select_model("a*exp(k*t) + b", {"a": 3.0, "k": -1.0, "b": 0.1}, frame)
    assert model.varying_names == ("a",)
    assert model.values["a"] == pytest.approx(amplitudes, rel=0.1)


def test_the_validation_loss_is_that_of_refitting_without_each_row():
    frame, _ = make_decays(4)
    frame["y"] += 3 * frame.Subject + frame.t
    model = select_model("a + b*t", {"a": 1.0, "b": 1.0}, frame)
    indicators = pd.get_dummies(frame.Subject).to_numpy(float)
    columns = {"a": np.ones((len(frame), 1)), "b": frame[["t"]].to_numpy()}
    design = np.hstack(
        [v * indicators if k in model.varying_names else v for k, v in columns.items()]
    )
    y, errors = frame.y.to_numpy(), []
    for row in range(len(y)):
        coefficients = np.linalg.lstsq(np.delete(design, row, 0), np.delete(y, row))[0]
        errors.append(y[row] - design[row] @ coefficients)
    assert model.validation_loss == pytest.approx(np.square(errors).mean())


def test_sampled_rows_keep_their_ranks_in_time():
    table = as_table(make_decays(4)[0].sample(frac=1, random_state=0))
    config = FitConfig(relation="y = f(t)", by="Subject", date="t", work=WORK)
    pooled = prepare_fit(table, config)._shared.pooled
    (times,) = pooled.inputs.values()
    assert pooled.timeline[:, 1].argsort().tolist() == times.argsort().tolist()


@pytest.mark.parametrize("group_count", [6, 150])
def test_a_search_finds_a_shared_rate_and_an_amplitude_for_each_group(group_count):
    frame, amplitudes = make_decays(group_count)
    X = frame[["t", "Subject"]]
    model = FormulaRegressor(work=WORK, n_jobs=1).fit(X, frame.y, by="Subject")
    record = model.result_.entry.parametrization
    assert len(record.names) - len(record.shared) == 1
    assert len(record.estimates) == group_count + len(record.shared)
    predictions = model.predict(X)
    truth = amplitudes[frame.Subject - 1] * np.exp(-0.6 * frame.t)
    assert np.sqrt(np.mean(np.square(predictions - truth))) < 0.02
    formula = Formula.parse(model.result_.to_dict()["formula"])
    np.testing.assert_array_equal(formula.predict(X), predictions)
    new_group = formula.predict({"t": [1.0], "Subject": [999]})
    assert new_group == pytest.approx(np.median(amplitudes) * np.exp(-0.6), rel=0.05)
    assert "by Subject" in model.describe()


def test_a_template_keeps_its_parameters_and_its_form():
    frame, amplitudes = make_decays(5)
    config = FitConfig(relation="y = A*exp(f(t))", parameters=("A",), by="Subject", work=WORK)
    result = prepare_fit(as_table(frame), config).run(RunContext(jobs=1))
    record = result.entry.parametrization
    assert record.template == "A*exp(c1*t)"
    assert [item.value for item in record.estimates] == pytest.approx([*amplitudes, -0.6], rel=0.05)


def test_a_search_is_reproducible_and_continues_after_an_interruption():
    table = as_table(make_decays(4)[0])
    config = FitConfig(relation="y", by="Subject", work=WORK, seed=3)
    results = [prepare_fit(table, config).run(RunContext(jobs=jobs)) for jobs in (1, 2)]
    assert results[0].entries == results[1].entries

    def interrupt(build_result):
        assert build_result().status == "searching"
        raise KeyboardInterrupt

    training = prepare_fit(table, config)
    with pytest.raises(KeyboardInterrupt):
        training.run(RunContext(jobs=1, checkpoint=interrupt))
    partial = training.get_partial_result()
    assert partial.status == "interrupted"
    resumed = prepare_fit(training.source, training.config)
    resumed.restore(msgspec.Raw(msgspec.json.encode(training.get_search_state())), partial)
    result = resumed.run(RunContext(jobs=1))
    assert result.effort.work > partial.effort.work
    assert result.entry.validation_error < 0.05
