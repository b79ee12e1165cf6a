"""How often a panel's intervals hold its true sds: `python -m benchmarks.drift_intervals`."""

import numpy as np
import pandas as pd

import onlinebayes as ob
from tests.reference.drift_process import SERIES_SCALES, SERIES_TERMS, stationary_panel

# Series, days, the log of the usual count, the share of rows that are seen, and `time=`.
SHAPES = {
    "20 series, 100 days": (20, 100, 1.5, 1.0, "t"),
    "100 series, 15 days": (100, 15, 1.5, 1.0, "t"),
    "1,000 series, 15 days": (1000, 15, 1.5, 1.0, "t"),
    "200 series, 100 days, no time=": (200, 100, 1.5, 1.0, None),
    "300 series, one in five of 200 days": (300, 200, 1.5, 0.2, "t"),
    "100 series, 100 days, counts near 0.15": (100, 100, -2.0, 1.0, "t"),
}
N_PANELS = 40


def scales_from_prior(rng: np.random.Generator) -> list[float]:
    """A slow step and its half-life, and a fast sd and its half-life, short of their bounds."""
    while True:
        step, fast = [0.02, 0.3] * abs(rng.standard_cauchy(2))
        slow_life, fast_life = rng.lognormal(np.log([100, 2]), 1.5)
        stationary = step**2 * slow_life / np.log(4)
        if step < 0.15 and slow_life > 4 and stationary < 1 and fast < 0.5 and 1 < fast_life < 4:
            return [step, slow_life, fast, fast_life]


def intercept_sd(step: float, half_life: float) -> float:
    """The model counts where a very slow part starts as part of the intercept."""
    stationary = step**2 * half_life / np.log(4)
    return np.sqrt(0.6**2 + stationary / (1 + (200 / half_life) ** 2))


def coverage(n_series: int, n_days: int, base: float, share: float, time: str | None) -> pd.Series:
    covered = []
    for seed in range(N_PANELS):
        rng = np.random.default_rng([seed, n_series, n_days])
        scales = scales_from_prior(rng)
        rows = stationary_panel(rng, n_series, n_days, scales, base)
        rows = rows[rng.random(len(rows)) < share]
        model = ob.NegativeBinomialRegression(SERIES_TERMS, time=time).update(rows)
        table = model.summary().loc[SERIES_SCALES]
        day = 1 if time else n_series
        truth = np.array([*scales, intercept_sd(*scales[:2]), 8]) * [day**-0.5, day, 1, day, 1, 1]
        covered.append((table["lower"] < truth) & (truth < table["upper"]))
    return pd.DataFrame(covered).mean()


if __name__ == "__main__":
    table = pd.DataFrame({name: coverage(*shape) for name, shape in SHAPES.items()}).T
    print((100 * table).round().to_string())
    print(f"in all: {table.values.mean():.1%}")
