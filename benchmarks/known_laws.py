"""Laws in the format of `laws/README.md`, and the test of whether one was recovered."""

import csv
from dataclasses import dataclass

import numpy as np
import sympy
from scipy.optimize import least_squares


def parse_formula(text, names):
    return sympy.parse_expr(text.replace("^", "**"), {name: sympy.Symbol(name) for name in names})


def count_nodes(expression):
    return len(list(sympy.preorder_traversal(expression)))


def compile_formula(expression, names, unknowns=()):
    """Return a function of the rows and the unknowns' values, which is NaN where undefined."""
    function = sympy.lambdify([*map(sympy.Symbol, names), *unknowns], expression)

    def predict_rows(X, values=()):
        with np.errstate(all="ignore"):
            outputs = function(*X.T, *values) + np.zeros(len(X))
        return np.where(outputs.imag == 0, outputs.real, np.nan)

    return predict_rows


def draw_values(rng, count, low, high, style):
    """A style is `uniform`, `log` or `int`, and may end in `:negative` or `:both` for the sign."""
    if style.startswith("log"):
        values = np.exp(rng.uniform(np.log(low), np.log(high), count))
    elif style.startswith("int"):
        values = 1.0 * rng.integers(int(low), int(high), count, endpoint=True)
    else:
        values = rng.uniform(low, high, count)
    if style.endswith(":both"):
        return values * rng.choice([-1.0, 1.0], count)
    return -values if style.endswith(":negative") else values


@dataclass
class Law:
    name: str
    formula: sympy.Expr
    inputs: dict  # per name: the minimum, the maximum and the sampling style

    def sample_rows(self, count, seed, noise=0.0):
        """Return X and y. `noise` is Gaussian, as a fraction of the target's root mean square."""
        rng = np.random.default_rng(seed)
        X = np.column_stack(
            [draw_values(rng, 4 * count, *sampling) for sampling in self.inputs.values()]
        )
        y = compile_formula(self.formula, self.inputs)(X)
        X, y = X[np.isfinite(y)][:count], y[np.isfinite(y)][:count]
        return X, y + noise * np.hypot.reduce(y) / np.sqrt(len(y)) * rng.standard_normal(len(y))

    def fit_constants(self, X, y):
        """Return the law with constants fitted to the rows, as a function, and their count."""
        skeleton, constants = _extract_constants(self.formula)
        predict = compile_formula(skeleton, self.inputs, constants)
        start, ratios = np.array([*constants.values()]), np.ones(len(constants))

        def compute_residuals(ratios):
            return np.nan_to_num((predict(X, start * ratios) - y) / y.std(), nan=1e6)

        if constants:
            ratios = least_squares(compute_residuals, ratios, max_nfev=30).x
        return lambda rows: predict(rows, start * ratios), len(constants)

    def is_recovered_by(self, found, seed):
        """Return whether `found` is short, and exact on new rows after a refit.

        No constant may vanish in the refit. Constants that change no prediction by a relative 1e-4
        are dropped first.
        """
        if not {symbol.name for symbol in found.free_symbols} <= set(self.inputs):
            return False
        X, y = self.sample_rows(200, seed + 1000)
        scale = np.abs(y) + 1e-3 * np.median(np.abs(y[y != 0]))
        found = _prune_constants(found, self.inputs, X, scale)
        if (
            found.has(sympy.nan, sympy.zoo)
            or count_nodes(found) > 2 * count_nodes(self.formula) + 6
        ):
            return False
        skeleton, constants = _extract_constants(found)
        predict, start = (
            compile_formula(skeleton, self.inputs, constants),
            np.array([*constants.values()]),
        )

        def compute_residuals(ratios):
            return np.nan_to_num((predict(X, start * ratios) - y) / scale, nan=1e6).clip(-1e6, 1e6)

        ratios = np.ones(len(start))
        if constants:
            limits = dict.fromkeys(["xtol", "ftol", "gtol"], 1e-15) | {"max_nfev": 200 * len(start)}
            ratios = least_squares(
                lambda r: compute_residuals(r)[::2], ratios, method="lm", **limits
            ).x
        vanishing = {
            name for name, ratio in zip(constants, ratios, strict=True) if abs(ratio) < 1e-4
        }
        is_exact = np.sqrt(np.mean(compute_residuals(ratios)[1::2] ** 2)) < 1e-8
        return bool(is_exact) and vanishing <= set(sympy.Add.make_args(skeleton))


def read_laws(path, names=None):
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            if names and row["name"] not in names:
                continue
            ranges = [part.split(":") for part in row["variables"].split(";")]
            styles = (
                row["sampling"].split(";") if row.get("sampling") else ["uniform"] * len(ranges)
            )
            pairs = zip(ranges, styles, strict=True)
            inputs = {name: (float(low), float(high), style) for (name, low, high), style in pairs}
            yield Law(row["name"], parse_formula(row["formula"], inputs), inputs)


def _extract_constants(expression):
    """Replace each decimal by a symbol, except exponents that are multiples of 0.5."""
    constants = {}

    def replace_constants(node, is_exponent=False):
        if node.is_Float and is_exponent and float(node) % 0.5 == 0:
            return sympy.Rational(float(node))
        if node.is_Float:
            constants[symbol := sympy.Dummy()] = float(node)
            return symbol
        parts = [
            replace_constants(part, node.is_Pow and index == 1)
            for index, part in enumerate(node.args)
        ]
        return node.func(*parts) if parts else node

    return replace_constants(expression), constants


def _prune_constants(expression, names, X, scale):
    skeleton, constants = _extract_constants(expression)
    predict = compile_formula(skeleton, names, constants)
    outputs = predict(X, np.array([*constants.values()]))
    for symbol in list(constants):
        zeroed = constants | {symbol: 0}
        if (np.abs(predict(X, np.array([*zeroed.values()], float)) - outputs) < 1e-4 * scale).all():
            constants = zeroed
    return skeleton.xreplace({symbol: sympy.sympify(value) for symbol, value in constants.items()})
