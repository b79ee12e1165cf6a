"""Random streams whose level shifts in a way that their formula does not describe."""

import numpy as np
import pandas as pd

from tests.reference.count_streams import counts

FORMULAS = [
    "y ~ x",
    "y ~ s(x)",
    "y ~ s(x) + s(z) + f",
    "y ~ x * f + z",
    "y ~ s(x) + (1 | g)",
    "y ~ z + (1 + x | g)",
]

SHAPES = {
    "step": lambda t, at: 1.0 * (t > at),
    "ramp": lambda t, at: ((t - at) / (1 - at)).clip(0),
    "pulse": lambda t, at: 1.0 * ((t > at) & (t < (1 + 2 * at) / 3)),
    "stairs": lambda t, at: np.floor(3 * ((t - at) / (1 - at)).clip(0)) / 2,
}


def hostile_stream(seed, n=60_000, calm=False):
    """A formula, its rows, and a description. The shift is 3 to 300-fold, up or down."""
    rng = np.random.default_rng(seed)
    formula = FORMULAS[seed % len(FORMULAS)]
    shape = rng.choice(list(SHAPES))
    size = rng.choice([-1, 1]) * np.log(rng.choice([3, 20, 300]))
    kappa = rng.choice([1.0, 5.0, 50.0])
    x, z = rng.normal(size=n), rng.random(n)
    f, g = rng.integers(4, size=n), rng.integers(rng.choice([10, 200]), size=n)
    eta = rng.uniform(0, 3) + x / 2
    eta += ("z" in formula) * np.sin(4 * z) + ("f" in formula) * f / 4
    eta += ("g" in formula) * np.sin(7 * g) / 2
    tilt = rng.choice([0, 0, 0.2])  # the shift may change the slope too
    eta += (
        (not calm)
        * size
        * (1 + tilt * x.clip(-2, 2))
        * SHAPES[shape](np.arange(n) / n, rng.uniform(0.3, 0.9))
    )
    rows = pd.DataFrame({"y": counts(rng, np.exp(eta), kappa), "x": x, "z": z, "g": g})
    rows["f"] = np.array(list("abcd"))[f]
    return formula, rows, f"{shape} of {np.exp(size):.3g}, kappa {kappa:g}, tilt {tilt:g}"


def agreement(stream, batch, rows):
    """The share of rows whose interval holds the batch's mean; the gap, and the sd, in its sds."""
    rows = rows[:: len(rows) // 500]
    ours, theirs = stream.linear_predictor(rows), batch.linear_predictor(rows)
    return (
        theirs["mean"].between(ours["lower"], ours["upper"]).mean(),
        np.sqrt(np.mean(((ours["mean"] - theirs["mean"]) / theirs["sd"]) ** 2)),
        (ours["sd"] / theirs["sd"]).median(),
    )


def mixed_scales(seed):
    """A formula, its options, and batches whose means and covariates run from 1e-4 to 1e9."""
    rng = np.random.default_rng(seed)
    formula = FORMULAS[rng.integers(len(FORMULAS))]
    poisson = {"kappa": np.inf}
    forgetting = {"half_life": 200}
    options = [{}, poisson, forgetting, poisson | forgetting][rng.integers(4)]
    options = options | {"screen": bool(rng.integers(2))}
    scales_covariates = rng.random() < 0.5

    def scale(applies=True):
        return 10 ** rng.uniform(-4, 9) if applies else 1

    def batch():
        n = rng.choice([3, 20, 200, 1500])
        x = rng.normal(size=n)
        kappa = rng.choice([0.5, 5, 1e6])
        return {
            "y": counts(rng, scale() * np.exp(x / 2), kappa),
            "x": x * scale(scales_covariates),
            "z": rng.random(n) * scale(scales_covariates),
            "g": rng.integers(10, size=n) + rng.choice([0, 5, 10]),
            "f": rng.choice(list("abcd"), n),
        }

    return formula, options, [batch() for _ in range(rng.integers(2, 6))]
