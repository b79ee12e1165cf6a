"""Wide designs go through tiles, and must get what the sparse kernels would give."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.design import dense
from onlinebayes.engines.streaming import refit, thinning
from onlinebayes.engines.streaming.summing import PLAIN

NUMBERS = [f"x{j}" for j in range(30)]
REST = ["", " + f + s(t) + offset(o)", " + (1 + t | g)", " + C(g) + f:t + s(t, by=f) + (1 | w)"]


def table(n, kappa=3.0, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, len(NUMBERS))), columns=NUMBERS)
    eta = 1 + data.to_numpy() @ rng.normal(0, 0.15, len(NUMBERS))
    groups = rng.integers(40, size=n)
    data = data.assign(t=rng.random(n), o=rng.normal(0, 0.2, n), g=groups.astype(str))
    data = data.assign(f=rng.choice(list("abc"), n), w=rng.integers(1, 4, n))
    eta = eta + data.o + np.sin(3 * data.t) + rng.normal(0, 0.3, 40)[groups]
    return data.assign(y=rng.negative_binomial(kappa, kappa / (kappa + np.exp(eta))))


def fitted(rest, batches):
    model = ob.NegativeBinomialRegression(f"y ~ {' + '.join(NUMBERS)}{rest}", weights="w")
    for batch in batches:
        model.update(batch)
    return model


def without_tiles(monkeypatch):
    monkeypatch.setattr(dense, "_LEAST_ENTRIES", 10**6)


@pytest.mark.parametrize("rest", REST)
def test_sums_and_points_are_those_of_the_sparse_kernels(rest, monkeypatch):
    engine = fitted(rest, [table(1500)]).engine
    memory = engine.state.memory
    likelihood = memory.likelihood(engine.spec, memory.rows[:0], memory.weights[:0])
    assert dense.suits_tiles(memory.layout, len(memory.rows))
    signed = np.random.default_rng(1).normal(0.5, 1, len(memory.rows)).round()

    def computed():
        points = likelihood.points(memory.posterior)
        sums = likelihood.sums(signed, memory.hyper, points)
        found = [*points, sums.family_sums, sums.expected(memory.posterior)[:PLAIN]]
        for lanes in memory.hyper.lanes(engine.spec.family, sums), np.eye(PLAIN + 1)[PLAIN]:
            half, groups = sums.at(lanes)
            found += [half[:, :-1] + half[:, :-1].T, half[:, -1], groups, sums.scalars @ lanes]
        step = likelihood.for_step(memory.hyper, points)[0]
        half, groups = step.at(np.eye(PLAIN + 1)[1])
        return [*found, half[:, :-1] + half[:, :-1].T, half[:, -1], groups, step.plain_sums().gram]

    tiled = computed()
    without_tiles(monkeypatch)
    for ours, theirs in zip(tiled, computed(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-7)


@pytest.mark.parametrize("rest", REST[:3])
def test_a_stream_whose_dispersion_moves_ends_as_without_tiles(rest, monkeypatch):
    batches = [table(12_000, kappa)[k::3] for k, kappa in enumerate([30.0, 3.0, 0.7])]
    ours = fitted(rest, batches).summary()
    without_tiles(monkeypatch)
    theirs = fitted(rest, batches).summary()
    assert (abs(ours["mean"] - theirs["mean"]) < 0.05 * theirs["sd"]).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.05)


@pytest.mark.parametrize("rest", ["", " + f + s(t)"])
def test_a_large_wide_batch_is_frozen_once_and_ends_at_the_fit_to_all_rows(rest, monkeypatch):
    frozen_rows = []

    def thin(whole, *others):
        frozen_rows.append(len(whole.rows))
        return thinning.thin(whole, *others)

    monkeypatch.setattr(refit, "thin", thin)
    rows = table(60_000)
    ours = fitted(rest, [rows]).summary()
    assert sum(frozen_rows) < 1.2 * len(rows)
    monkeypatch.setattr(thinning, "_LEAST_ROWS", len(rows))
    exact = fitted(rest, [rows]).summary()
    assert (abs(ours["mean"] - exact["mean"]) < 0.05 * exact["sd"]).all()
    np.testing.assert_allclose(ours["sd"], exact["sd"], rtol=0.05)
