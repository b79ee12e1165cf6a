"""The online figure of Murru and Wand (2025): a fit fed row by row tracks the batch fit.

Run: python examples/count_paper_online.py [figure.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import onlinebayes as ob

FORMULA = "y ~ s(x, k=25, range=(0, 1))"
KAPPAS, SIZES = (5, 10, 20, 40), (100, 250, 500, 1000)
GRID = {"x": np.linspace(0, 1, 200)}


def log_mean(x):
    return np.cos(4 * np.pi * x) + 2 * x


def fits(kappa, rng):
    """At each size: the rows, then the curve learned row by row, in one batch, and exactly."""
    x = rng.random(SIZES[-1])
    y = rng.negative_binomial(kappa, kappa / (kappa + np.exp(log_mean(x))))
    online = ob.NegativeBinomialRegression(FORMULA).update({"x": x[:100], "y": y[:100]})
    for size in SIZES:
        for i in range(online.n_rows, size):
            online.update({"x": x[i], "y": y[i]})
        rows = {"x": x[:size], "y": y[:size]}
        batch = ob.NegativeBinomialRegression(FORMULA).update(rows)
        exact = ob.NegativeBinomialMCMC(FORMULA, seed=0).update(rows)
        yield rows, *(model.linear_predictor(GRID) for model in (online, batch, exact))


def draw(axis, rows, online, batch, exact):
    x, lines = GRID["x"], ["mean", "lower", "upper"]
    axis.plot(rows["x"], rows["y"], ".", color="0.75", markersize=2)
    axis.fill_between(x, *np.exp(exact[lines[1:]]).T.values, color="C2", alpha=0.3, label="exact")
    axis.plot(x, np.exp(batch[lines]), "C0", linewidth=1, label=["batch", None, None])
    axis.plot(x, np.exp(online[lines]), "C3--", linewidth=1, label=["online", None, None])
    axis.plot(x, np.exp(log_mean(x)), "k:", linewidth=1, label="truth")


def main(path="count_paper_online.png"):
    figure, axes = plt.subplots(4, 4, figsize=(13, 10), sharex=True, sharey=True, layout="tight")
    for kappa, row in zip(KAPPAS, axes, strict=True):
        each_size = fits(kappa, np.random.default_rng(kappa))
        for size, axis, (rows, online, batch, exact) in zip(SIZES, row, each_size, strict=True):
            draw(axis, rows, online, batch, exact)
            axis.set(title=f"κ = {kappa}, n = {size}", ylim=(0, 32))
            gaps = [(abs(online["mean"] - fit["mean"]) / fit["sd"]).max() for fit in (batch, exact)]
            print(
                f"kappa {kappa:2}, n {size:4}: at most {gaps[0]:.3f} sd from the batch fit,",
                end=" ",
            )
            print(f"{gaps[1]:.3f} from the exact one")
    axes[0, 0].legend(frameon=False)
    figure.supxlabel("x")
    figure.supylabel("mean count, with its 95% band")
    figure.savefig(path)
    print("Wrote", path)


if __name__ == "__main__":
    main(*sys.argv[1:])
