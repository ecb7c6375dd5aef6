"""Benchmarks of relations, classification and prior knowledge, on one thread.

    python benchmarks/relations.py ellipse
    python benchmarks/relations.py dynamics
    python benchmarks/relations.py knowledge DATA/ground_truth
    python benchmarks/relations.py cost
    python benchmarks/relations.py overhead

`--seconds` is the budget of each search, and `--every N` takes every Nth table or law.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sympy
from scipy.integrate import solve_ivp

from formulant import Formula, FormulaClassifier, FormulaRegressor
from formulant.errors import InputError
from formulant.formula.expression import Apply, Column, get_column_names
from formulant.formula.relation import Relation
from formulant.symbolic.search import (
    Budget,
    Problem,
    SearchState,
    advance_search,
    build_pareto_front,
    prepare_kernels,
)
from formulant.symbolic.search.context import SearchContext
from formulant.symbolic.search.tree import individuals_to_trees
from formulant.symbolic.units import infer_unit, parse_unit

ELLIPSE = "1.98 + 2.02*x*y - 3.05*y*y - x*x"
# For each system: the initial state, the duration and the ODEs.
SYSTEMS = {
    "Lorenz": ([-8, 7, 27], 20, {"x": "10*(y - x)", "y": "28*x - y - x*z", "z": "x*y - 2.667*z"}),
    "Lotka-Volterra": ([10, 5], 40, {"x": "1.1*x - 0.4*x*y", "y": "0.1*x*y - 0.4*y"}),
}


def get_polynomial_terms(formula, names):
    """Return the coefficient of each monomial, or None if `formula` is not a polynomial."""
    polynomial = sympy.expand(formula.to_sympy()).as_poly(*sympy.symbols(names))
    return None if polynomial is None else {k: float(v) for k, v in polynomial.terms()}


def benchmark_ellipse(options):
    """Report the accuracy, and the angle in degrees between fitted and true conic coefficients."""
    true_formula = Formula.parse(ELLIPSE)
    expected = get_polynomial_terms(true_formula, ["x", "y"])
    for link in ("step", "logistic"):
        accuracies = []
        for seed in range(0, 10, options.every):
            points = np.random.default_rng(seed).uniform(-2, 2, (100_500, 2))
            X = pd.DataFrame(points, columns=["x", "y"])
            z = true_formula.predict(X) > 0
            model = FormulaClassifier(f"z = {link}(f(x, y))", **build_budget(options, 3, seed))
            accuracies.append(model.fit(X[:500], z[:500]).score(X[500:], z[500:]))
            (f,) = model.formulas_.values()
            actual, shape = get_polynomial_terms(f, ["x", "y"]), "no conic"
            if actual and max(map(sum, actual)) == 2:
                keys = {*actual, *expected}
                a, b = (np.array([terms.get(k, 0) for k in keys]) for terms in (actual, expected))
                cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
                shape = f"angle {np.degrees(np.arccos(cosine)):.1f}"
            print(f"{link} seed {seed}: {accuracies[-1]:.2%}, {shape}: {f}", flush=True)
        print(f"{link}: mean {np.mean(accuracies):.2%}, min {min(accuracies):.2%}")


def benchmark_dynamics(options):
    """Count ODEs recovered from 1% noise: the true monomials, each coefficient within 10%."""
    for system, (start, duration, equations) in SYSTEMS.items():
        names, laws = list(equations), [Formula.parse(text) for text in equations.values()]
        rates = sympy.lambdify(
            [sympy.Symbol("t"), sympy.symbols(names)], [f.to_sympy() for f in laws]
        )
        recovered = []
        for seed in range(0, 5, options.every):
            rng = np.random.default_rng(seed)
            t = np.sort(rng.uniform(0, duration, 2000))
            states = solve_ivp(rates, (0, duration), start, t_eval=t, rtol=1e-10, atol=1e-10).y.T
            states += 0.01 * states.std(axis=0) * rng.normal(size=states.shape)
            X = pd.DataFrame(states, columns=names).assign(t=t)
            for name, law in zip(names, laws, strict=True):
                relation = f"D({name}, t) = f({', '.join(names)})"
                model = FormulaRegressor(
                    relation, catalog=False, **build_budget(options, 3, seed)
                ).fit(X, X[name])
                actual, expected = (
                    get_polynomial_terms(f, names) or {} for f in (model.formula_, law)
                )
                recovered.append(
                    actual.keys() == expected.keys()
                    and all(abs(actual[k] / expected[k] - 1) < 0.1 for k in expected)
                )
                print(
                    f"{'ok  ' if recovered[-1] else 'MISS'} {name}' = {model.formula_}", flush=True
                )
        print(f"{system}: {sum(recovered)} of {len(recovered)} equations")


def benchmark_knowledge(options):
    """Count Feynman equations recovered from 200 noisy rows, with and without prior knowledge.

    One template splits a law at its outermost operator, and the other also gives the right side of
    that operator. Recovered: at most twice the true size plus six nodes, and exact once its
    constants are refitted on rows without noise.
    """
    laws = pd.read_csv(options.data / "feynman.csv")[:: options.every]
    powers = pd.read_csv(options.data / "feynman_units.csv", index_col=0, keep_default_na=False)
    bases = ["m", "s", "kg", "K", "A"]
    counts = dict.fromkeys(["a split", "one side", "units"], 0)
    for law in laws.itertuples():
        ranges = {
            n: bounds for n, *bounds in (part.split(":") for part in law.variables.split(";"))
        }
        rng = np.random.default_rng(0)
        X = pd.DataFrame({n: rng.uniform(*map(float, bounds), 200) for n, bounds in ranges.items()})
        true_formula = Formula.parse(law.formula, list(X))
        priors = build_templates(true_formula) | {
            "units": build_units(true_formula, X, powers, bases)
        }
        baseline = is_recovered(
            FormulaRegressor(catalog=False, **build_budget(options, 1, law.Index)),
            true_formula,
            X,
            options.noise,
        )
        for kind, parameters in priors.items():
            if parameters is not None:
                with_prior = is_recovered(
                    FormulaRegressor(
                        catalog=False, **parameters, **build_budget(options, 1, law.Index)
                    ),
                    true_formula,
                    X,
                    options.noise,
                )
                counts[kind] = np.add(counts[kind], [1, baseline, with_prior])
                if baseline != with_prior:
                    print(
                        f"{law.name}: {'gained' if with_prior else 'lost'} with {kind}", flush=True
                    )
    for kind, (laws, baseline, with_prior) in counts.items():
        print(f"Of {laws} laws, {baseline} recovered without {kind} and {with_prior} with")


def build_templates(true_formula):
    root = true_formula.expression
    if not isinstance(root, Apply) or root.operator not in "+-*/":
        return {}
    left, right = (", ".join(get_column_names(part)) for part in root.arguments)
    sides = {"a split": f"f1({right})", "one side": f"({Formula(root.arguments[1])})"}
    relations = {kind: f"law = f0({left}) {root.operator} {side}" for kind, side in sides.items()}
    return {kind: {"relation": text} for kind, text in relations.items() if left and right}


def build_units(true_formula, X, powers, bases):
    def format_unit(row):
        return "*".join(f"{base}^{float(power):g}" for base, power in zip(bases, row, strict=True))

    if not set(X) <= set(powers.index):
        return None
    units = {name: format_unit(powers.loc[name]) for name in X}
    try:
        target = infer_unit(
            true_formula.expression, {name: parse_unit(unit) for name, unit in units.items()}
        )
    except InputError:
        return None
    if target is None:
        return None
    law = format_unit([target @ parse_unit(base) for base in bases])
    return {"relation": "law", "units": units | {"law": law}}


def is_recovered(model, true_formula, X, noise_fraction):
    y = true_formula.predict(X)
    noise = noise_fraction * np.sqrt(np.mean(y**2)) * np.random.default_rng(1).normal(size=len(y))
    if model.fit(X, y + noise).size_ > 2 * true_formula.size + 6:
        return False
    errors = model.refit(X, y).predict(X) - y
    return bool(np.abs(errors).max() < 1e-6 * np.abs(y).max())


def benchmark_cost(_):
    """Time the evaluation of the same candidates with Jacobians, relative to squared loss."""
    rng = np.random.default_rng(0)
    inputs = {Column(name): rng.uniform(1, 3, 1000) for name in "abcd"}
    a, b, c, d = inputs.values()
    y = np.exp(np.sin(a * b) + c / d + 0.05 * rng.normal(size=1000))
    individuals = (
        advance_search(Problem(inputs, y), SearchState(), Budget(work=300)).hall_of_fame * 20
    )
    problems = {loss: Problem(inputs, y, loss=loss) for loss in ("squared", "absolute", "robust")}
    problems |= {loss: Problem(inputs, y, loss=loss) for loss in ("relative", "log")}
    problems["logistic"] = Problem(inputs, 1.0 * (y > np.median(y)), loss="logistic")
    for text in ("f(a, b, c, d)*a + b", "exp(f(a, b, c, d)/c)", "f(a, b, c, d)/f(b, a, d, c)"):
        problems[text] = Problem(inputs, y, Relation.parse(f"y = {text}").right)
    seconds = {}
    for name, problem in problems.items():
        context = SearchContext(problem)
        evaluator, trees = (
            context.create_training_evaluator(context.objective),
            individuals_to_trees(individuals),
        )
        seconds[name] = measure_min_time(
            lambda b=evaluator, t=trees: b.optimize_constants(t, 0, with_jacobian=True)
        )
        print(f"{name}: {seconds[name] / seconds['squared']:.2f}x")


def benchmark_overhead(_):
    """Time what `FormulaRegressor.fit` adds to the search, on an easy problem."""
    for row_count in (1000, 100_000):
        X = pd.DataFrame(
            np.random.default_rng(0).uniform(1, 3, (row_count, 5)), columns=list("abcde")
        )
        model = FormulaRegressor(work=100, n_jobs=1, random_state=0)
        y = 2.5 * X.a * X.b / X.c
        fit_seconds = measure_min_time(lambda model=model, X=X, y=y: model.fit(X, y))
        (problem,) = model._training._task.problems
        search_seconds = measure_min_time(
            lambda p=problem: build_pareto_front(
                p, advance_search(p, SearchState(), Budget(work=100))
            )
        )
        print(
            f"{row_count:,} rows: fit {1e3 * fit_seconds:.1f} ms,"
            f" of which the search {1e3 * search_seconds:.1f} ms"
        )


def measure_min_time(action):
    times = []
    for _ in range(7):
        start = time.process_time()
        action()
        times.append(time.process_time() - start)
    return min(times)


def build_budget(options, seconds, seed=0):
    """Return the budget parameters. With `--by-work`, results do not depend on machine load."""
    seconds = options.seconds or seconds
    limit = {"work": round(1000 * seconds)} if options.by_work else {"time": seconds}
    return {**limit, "n_jobs": 1, "random_state": seed}


if __name__ == "__main__":
    parts = {
        "ellipse": benchmark_ellipse,
        "dynamics": benchmark_dynamics,
        "knowledge": benchmark_knowledge,
        "cost": benchmark_cost,
        "overhead": benchmark_overhead,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--by-work", action="store_true", help="1,000 units for each second")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--noise", type=float, default=0.05, help="for knowledge")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The formula has no value")
    prepare_kernels()
    parts[arguments.part](arguments)
