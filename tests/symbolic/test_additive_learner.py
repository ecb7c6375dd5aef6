"""The parts of the additive learner, without a search."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from formulant import Formula
from formulant.formula.evaluation import evaluate
from formulant.formula.expression import Column, count_nodes
from formulant.formula.printing import to_text
from formulant.symbolic.additive.learner import learn_additive_path
from formulant.symbolic.additive.likelihood import build_likelihood
from formulant.symbolic.additive.records import Shrinkage
from formulant.symbolic.additive.selection import compute_gain
from formulant.symbolic.additive.shrinkage import evaluate_terms, fit_terms
from formulant.symbolic.additive.terms import Summand, build_right_sides, split_terms
from formulant.symbolic.result import FrontEntry
from formulant.symbolic.search import Problem, SearchConstraints

COLUMNS = [Column(name) for name in "abcdef"]
X = np.random.default_rng(0).normal(size=(300, 6))
STANDARDIZED = (X - X.mean(axis=0)) / X.std(axis=0)
LINEAR = X @ [1, -0.7, 0.4, 0.2, 0, 0]
NOISE = np.random.default_rng(1).normal(size=300)


def build_problem(target, inputs=X, **fields):
    return Problem(dict(zip(COLUMNS, inputs.T, strict=True)), np.asarray(target, float), **fields)


def fit_lines(problems, penalty):
    summands = [Summand(k, 1.0, column) for k in range(len(problems)) for column in COLUMNS]
    form = Shrinkage((), is_logarithmic=problems[0].loss == "poisson")
    formula = fit_terms(problems, summands, np.full(len(summands), penalty), form)
    return evaluate_terms(problems[0], formula.right_sides)


def learn_formula(problem):
    path = learn_additive_path(problem, [build_likelihood([problem])])
    model = min(path.models, key=lambda model: model.excess_length)
    formula = fit_terms([problem], model.summands, model.penalties, Shrinkage(()))
    return Formula(formula.right_sides[0]), model, path.reference


def test_terms_survive_printing_and_parsing():
    text = '-1 + 2/(a + 3) - 0.5*a*b + 4*(a - 1)*(c == "u") - 3*a/b + 0*max(a, -2) + 1*(b > 0)'
    expression = Formula.parse(text).expression
    summands = split_terms([expression])
    assert [summand.coefficient for summand in summands] == [2, -0.5, 4, -3, 0, 1]
    assert [to_text(summand.basis) for summand in summands][:2] == ["1/(a + 3)", "a*b"]
    assert build_right_sides([-1.0], summands, is_logarithmic=False) == (expression,)


def test_penalized_fits_match_scikit_learn():
    target = 100 + LINEAR + NOISE
    expected = Ridge(alpha=80).fit(STANDARDIZED, target).predict(STANDARDIZED)
    np.testing.assert_allclose(fit_lines([build_problem(target)], 80.0)[0], expected, atol=0.03)

    counts = np.random.default_rng(2).poisson(np.exp(1 + LINEAR / 2))
    model = PoissonRegressor(alpha=80 * counts.mean() / 300).fit(STANDARDIZED, counts)
    actual = fit_lines([build_problem(counts, loss="poisson")], 80.0)[0]
    np.testing.assert_allclose(actual, model.predict(STANDARDIZED), rtol=0.03)

    codes = np.digitize(LINEAR + NOISE, [-1, 0.5])
    model = LogisticRegression(alpha=20).fit(STANDARDIZED, codes)
    logits = fit_lines([build_problem(codes == k, loss="logistic") for k in range(3)], 20.0)
    np.testing.assert_allclose(softmax(logits.T, 1), model.predict_proba(STANDARDIZED), atol=0.02)


def test_hinge_step_and_interaction_are_approximated():
    def compute_mean(a, b, c, d, *_):
        return 2 * np.maximum(a, 0) + 1.5 * (b > 0.3) + c * d

    formula, *_ = learn_formula(build_problem(compute_mean(*X.T) + 0.3 * NOISE))
    fresh = np.random.default_rng(3).normal(size=(6, 2000))
    errors = formula.predict(dict(zip("abcdef", fresh, strict=True))) - compute_mean(*fresh)
    assert np.sqrt(np.mean(errors**2)) < 0.15
    assert set(formula.columns) == set("abcd")


def test_penalties_reproduce_the_projection_and_its_shrinkage():
    labels = np.random.default_rng(2).random(300) < expit(LINEAR)
    problem = build_problem(labels, loss="logistic")
    formula, model, _ = learn_formula(problem)
    (logits,) = evaluate_terms(problem, [formula.expression])
    np.testing.assert_allclose(expit(logits), expit(model.predictors[0]), atol=0.04)
    unpenalized = LogisticRegression(alpha=0).fit(logits[:, None], labels)
    assert unpenalized.coef_[0, 0] > 1.02


def test_held_out_loss_matches_that_of_new_rows():
    *_, reference = learn_formula(build_problem(LINEAR + NOISE))
    likelihood = reference.likelihood
    residuals = (likelihood.target - reference.compute_held_out_predictors()) * likelihood.scale
    fitted_residuals = (likelihood.target - reference.predictors) * likelihood.scale
    assert fitted_residuals.var() < NOISE.var() < residuals.var() < 1.1 * NOISE.var()


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_noise_has_no_additive_formula(loss):
    for seed in range(5):
        target = np.random.default_rng(10 + seed).normal(size=300)
        problem = build_problem(target > 0 if loss == "logistic" else target, loss=loss)
        assert learn_additive_path(problem, [build_likelihood([problem])]) is None


def test_skewed_noise_rarely_has_an_additive_formula():
    rng, paths = np.random.default_rng(4), []
    for _ in range(20):
        problem = build_problem(rng.lognormal(0, 1.5, 60), X[:60])
        likelihoods = [build_likelihood([problem], has_log_link=item) for item in (False, True)]
        paths.append(learn_additive_path(problem, likelihoods))
    assert sum(path is not None for path in paths) <= 1


def test_monotone_input_stays_monotone_against_the_data():
    constraints = SearchConstraints(monotone={Column("a"): 1})
    target = np.sin(2 * X[:, 0]) + X[:, 0] * (0.5 + X[:, 1]) + X[:, 2] + 0.2 * NOISE
    formula, *_ = learn_formula(build_problem(target, constraints=constraints))
    assert "a" in formula.columns
    for row in X[:20]:
        grid = {name: np.full(200, value) for name, value in zip("abcdef", row, strict=True)}
        assert np.diff(formula.predict(grid | {"a": np.linspace(-3, 3, 200)})).min() >= -1e-12


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_extreme_scales_give_the_same_fit(scale):
    target = LINEAR + 0.3 * NOISE
    problem = build_problem(scale * target, scale * X)
    with np.errstate(all="ignore"):
        formula, *_ = learn_formula(problem)
    assert np.std(evaluate_terms(problem, [formula.expression])[0] / scale - LINEAR) < 0.1


def test_divisor_is_no_column_whose_next_step_is_zero():
    levels = np.random.default_rng(3).integers(1, 12, size=X.shape) * 0.2
    formula, _, _ = learn_formula(build_problem(1 / levels[:, 0] + NOISE / 10, levels))
    at_zero = {column.name: np.zeros(1) for column in COLUMNS}
    assert np.isfinite(evaluate(formula.expression, at_zero)).all()


def compute_additive_gain(target, searched_text):
    problem, searched = build_problem(target), Formula.parse(searched_text)
    path = learn_additive_path(problem, [build_likelihood([problem])])
    entry = FrontEntry(count_nodes(searched.expression), (searched_text,), None, None)
    model = min(path.models, key=lambda model: model.excess_length)
    return compute_gain(problem, entry, path, model)


def test_fitting_one_extreme_row_does_not_outweigh_an_omitted_column():
    target = LINEAR + NOISE / 2
    target[X[:, 4].argmax()] += 20
    second, first = np.sort(X[:, 4])[-2:]
    assert compute_additive_gain(target, f"a + 20*(e > {(first + second) / 2})") > 0


def test_law_that_no_sum_expresses_beats_the_additive_formula():
    target = X[:, 0] + np.sin(3 * X[:, 1] * X[:, 2]) + NOISE / 2
    assert compute_additive_gain(target, "a + sin(3*b*c)") < 0
