"""Forecast amounts in lakes one sample ahead with formula rules, and compare with persistence.

    python benchmarks/amounts.py DATA/lakes

Every option but `ahead` and `series` is the default. The errors are those of the command's own
cross-validation, in which each period is predicted from the earlier ones.
"""

import argparse
import warnings
from pathlib import Path
from time import process_time

import numpy as np

from formulant import train
from formulant.formula.printing import quote_name

TARGETS = {
    "erie": [
        "Chlorophyll_a",
        "Extracted Phycocyanin (µg/L)",
        "Particulate Microcystin (µg/L)",
        "Total Phosphorus (µg P/L)",
        "Turbidity (NTU)",
        "Nitrate + Nitrite (mg N/L)",
    ],
    "washington": ["Bluegreens", "Diatoms", "Daphnia", "TP"],
    "mendota": ["cyanobacteria", "Microcystis"],
    "zurich": ["cyanobacteria", "Planktothrix"],
    "cheney": ["Chl_a", "Cyano"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--lakes", nargs="+", choices=TARGETS, default=TARGETS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    ratios = []
    for lake in options.lakes:
        timing = {"ahead": "7d", "series": "Site"} if lake == "erie" else {"ahead": "1"}
        for target in TARGETS[lake]:
            path, start = options.directory / f"{lake}.csv", process_time()
            result = train("rules", path, target=quote_name(target), n_jobs=1, **timing).result
            baselines = result.cross_validation.baselines
            ratios.append(result.held_out.scores["mae"] / baselines["persistence"]["mae"])
            print(f"{lake}, {target}: MAE ratio {ratios[-1]:.3f}, {process_time() - start:.1f} s")
            rules = result.rules.format_rules(range(len(result.rules.formulas)))
            print("", result.verdict, *rules, sep="\n  ", flush=True)
    print(f"At most 0.95: {np.sum(np.less_equal(ratios, 0.95))} of {len(ratios)}.", end=" ")
    print(f"Geometric mean: {np.exp(np.mean(np.log(ratios))):.3f}")


if __name__ == "__main__":
    main()
