"""Variational fits against the exact one, and it against NUTS.

Run: python -m benchmarks.exact_accuracy [scores] [nuts]
"""

from benchmarks import exact  # isort: skip

import sys

import numpy as np

import onlinebayes as ob
from examples import count_paper_table as paper
from onlinebayes.posterior.diagnostics import diagnose


def scores():
    for mean_count in (None, 100.0):
        print(f"\nMean count: {mean_count or 'as in the paper'}")
        paper.main(20, mean_count)


def nuts(draws=5000):
    """Differences in the mean and in the 5% and 95% points, in Monte Carlo standard errors."""
    rows = paper.simulate(np.random.default_rng(0))
    model = ob.NegativeBinomialMCMC(paper.FORMULA, seed=1).update(rows).sample(draws)
    if found := exact.nuts(model, rows, draws, centred=True):
        both = model.draws().to_numpy().reshape(4, draws, -1), found[1]
        table = model.summary()[["mean", "sd"]]
        table["NUTS mean"], table["NUTS sd"] = both[1].mean((0, 1)), both[1].std((0, 1))
        low, high = np.quantile(np.concatenate(both), [0.05, 0.95], axis=(0, 1))
        for name, bound in {"z mean": None, "z 5%": low, "z 95%": high}.items():
            a, b = (each if bound is None else 1.0 * (each < bound) for each in both)
            variance = sum(each.var((0, 1)) / diagnose(each).ess for each in (a, b))
            table[name] = (a.mean((0, 1)) - b.mean((0, 1))) / np.sqrt(variance)
        print(table.round(4).to_string())


def main(names):
    for study in (scores, nuts):
        if study.__name__ in names or not names:
            study()


if __name__ == "__main__":
    main(sys.argv[1:])
