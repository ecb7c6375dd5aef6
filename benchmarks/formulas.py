"""Time parsing, evaluation and export against SymPy: python benchmarks/formulas.py"""

import timeit
from collections.abc import Callable

import numpy as np
import pandas as pd
import sympy
from sympy.core.cache import clear_cache

from formulant import Formula
from formulant.export import FORMATS, export

TEXT = "2.5*a^2/(1.3 + b*c) - 0.7*exp(-0.4*a*b) + sqrt(c + 3.1)*(a - 0.2*b) + 4.2*log(1.5 + c)"


def measure_milliseconds(action: Callable[[], object], repeat: int = 7) -> float:
    """Return the minimum time, with SymPy's cache cleared."""
    return 1e3 * min(timeit.repeat(action, clear_cache, repeat=repeat, number=1))


def print_timing(
    task: str, action: Callable[[], object], peer: Callable[[], object] | None = None
) -> None:
    peer_timing = f"{measure_milliseconds(peer):10.2f}" if peer else ""
    print(f"{task:28}{measure_milliseconds(action):10.2f}{peer_timing}")


def main() -> None:
    formula, python_text = Formula.parse(TEXT), TEXT.replace("^", "**")
    function = sympy.lambdify(sympy.symbols("a b c"), sympy.parse_expr(python_text), "numpy")
    print(f"{f'{formula.size} nodes, milliseconds':28}{'Formulant':>10}{'SymPy':>10}")
    print_timing("parse", lambda: Formula.parse(TEXT), lambda: sympy.parse_expr(python_text))
    print_timing("to_sympy", formula.to_sympy)
    for row_count in (1_000, 1_000_000, 10_000_000):
        frame = pd.DataFrame(np.random.default_rng(0).random((row_count, 3)), columns=list("abc"))
        print_timing(
            f"predict {row_count:,} rows",
            lambda frame=frame: formula.predict(frame),
            lambda frame=frame: function(*(frame[name].to_numpy() for name in "abc")),
        )
    for name in FORMATS:
        print_timing(f"export to {name}", lambda name=name: export(formula, name))


if __name__ == "__main__":
    main()
