"""Each design gets the moves that suit it."""

import numpy as np
import pytest

import onlinebayes as ob
from onlinebayes.engines.quantile import moves


@pytest.mark.parametrize(
    ("terms", "takes_trajectories"),
    [("s(x) + s(z)", True), ("C(g)", False), ("s(x, by=h, k=12)", False)],
)
def test_smooths_take_trajectories_and_levels_take_lines(terms, takes_trajectories, monkeypatch):
    rng = np.random.default_rng(0)
    x, z = rng.random((2, 10_000))
    rows = {"x": x, "z": z, "g": np.arange(10_000) % 60, "y": rng.normal(np.sin(6 * x), 0.3)}
    rows["h"] = rows["g"] % 12
    choices, choose = [], moves.suits_hamiltonian

    def noted(*arguments):
        choices.append(choose(*arguments))
        return choices[-1]

    monkeypatch.setattr(moves, "suits_hamiltonian", noted)
    ob.QuantileRegression(f"y ~ {terms}", chains=1, seed=0).update(rows).sample(5)
    assert set(choices) == {takes_trajectories}


@pytest.mark.parametrize(("count", "takes_trajectories"), [(400, False), (8000, True)])
def test_few_rows_beyond_the_quantile_take_lines(count, takes_trajectories):
    columns = np.random.default_rng(0).normal(size=(16, count))
    rows = {f"x{k}": each for k, each in enumerate(columns)}
    model = ob.QuantileRegression("x0 ~ " + " + ".join(list(rows)[1:]), quantiles=0.9, seed=0)
    (fit,) = model.update(rows).engine.present()[1].fits
    assert moves.suits_hamiltonian(fit.target, fit.approximation) == takes_trajectories
