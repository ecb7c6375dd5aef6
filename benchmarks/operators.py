"""How often a law is recovered in terms of the user's operator that it was built from.

    python benchmarks/operators.py [--work 400] [--noise 0.01]

Each law has 300 rows. It is recovered if the recommended formula calls the operator, has at most
two nodes more than the law, and has a relative error below 1% on new rows.
"""

import argparse
import time
import warnings

import numpy as np

from formulant import Formula, train
from formulant.formula.printing import to_bare_text

HILL = "hill(u, n) = u^n/(1 + u^n)"
LAWS = {
    "3*hill(0.6*a, 2.6)": HILL,
    "3*hill(a, 3) + 0.5*b": HILL,
    "c*hill(a/b, 2)": HILL,
    "2*hill(0.5*a, 3)*hill(b, 1.5)": HILL,
    "2*hill(a, b)": HILL,
    "5*monod(a, 1.3) + monod(b, c)": "monod(s, k) = s/(k + s)",
    "4*bell(a, 2.2, 0.6) + b": "bell(x, m, s) = exp(-(x - m)^2/(2*s^2))",
    "c*softplus(2*a - 3*b)": "softplus(u) = log(1 + exp(u))",
    "2*b*sinc(3*a)": "sinc(u) = sin(u)/u",
    "hypot(a, 2*b)/c": "hypot(p, q) = sqrt(p^2 + q^2)",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=int, default=400)
    parser.add_argument("--noise", type=float, default=0.0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, recovered_count = np.random.default_rng(0), 0
    rows, new_rows = ({name: rng.uniform(0.2, 4, 300) for name in "abc"} for _ in range(2))
    for text, definition in LAWS.items():
        law, start = Formula.parse(f"{text} where {definition}"), time.process_time()
        target, expected = law.predict(rows), law.predict(new_rows)
        table = rows | {"y": target + options.noise * target.std() * rng.normal(size=len(target))}
        arguments = {"relation": "y", "define": definition, "work": options.work, "n_jobs": 1}
        formula = train("fit", table, **arguments).formula_
        is_accurate = np.std(formula.predict(new_rows) - expected) < 0.01 * expected.std()
        is_recovered = is_accurate and definition in str(formula) and formula.size <= law.size + 2
        recovered_count += is_recovered
        seconds, found = time.process_time() - start, to_bare_text(formula.expression)
        print(f"{text:32}{'yes' if is_recovered else 'no':4}{seconds:4.1f} s  {found}", flush=True)
    print(f"{recovered_count} of {len(LAWS)}")


if __name__ == "__main__":
    main()
