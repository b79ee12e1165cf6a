"""A table that is awkward to cut into shards, and the distances between fits of it."""

import warnings

import numpy as np
import pandas as pd

import onlinebayes as ob
from tests.reference.count_streams import counts


def sorted_table(n, seed=0, groups=60):
    """Sorted by x. The level "alone" sorts first, and only the last rows have it."""
    rng = np.random.default_rng(seed)
    x, z = np.sort(rng.normal(size=n)), rng.random(n)
    f, g, h = (rng.integers(size, size=n) for size in (3, groups, 8))
    eta = 1 + 0.4 * x + 0.5 * np.sin(5 * z) + 0.2 * f + rng.normal(0, 0.2, 8)[h]
    eta += rng.normal(0, 0.3, groups)[g] + rng.normal(0, 0.1, groups)[g] * x
    levels = np.where(np.arange(n) < n - 5, np.array(["b", "c", "d"])[f], "alone")
    shock = rng.normal(size=n)
    columns = {"x": x, "z": z, "f": levels, "g": g, "h": h, "y": counts(rng, np.exp(eta), 3)}
    columns |= {"u": 1e3 + eta + shock, "v": z + shock + rng.normal(size=n)}
    return pd.DataFrame(columns | {"t": rng.uniform(0, 100, n), "w": rng.integers(4, size=n)})


def cut(rows, count):
    return [rows.iloc[part] for part in np.array_split(np.arange(len(rows)), count)]


def largest_gap(model, other, rows):
    """Of any parameter's mean or sd, or any row's linear predictor, in `other`'s posterior sds."""
    rows = rows[:: max(1, len(rows) // 300)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ob.FitWarning)
        ours, theirs = (
            pd.concat([each.summary().sort_index(), each.linear_predictor(rows)])
            for each in (model, other)
        )
    assert ours.index.equals(theirs.index)
    return ((ours - theirs)[["mean", "sd"]].abs().max(axis=1) / theirs["sd"]).max()


def cross_products(model):
    """Normal SUR's statistics, with each response about its mean."""
    data = model.engine.present()[0]
    sums = data.statistics.completed(data.layouts)
    means, centring = sums.matrix[0, -len(sums.origin) :] / model.n_rows, np.eye(len(sums.matrix))
    centring[0, -len(means) :] = -means
    return centring.T @ sums.matrix @ centring, means + sums.origin


def assert_same_sums(model, other):
    (ours, our_means), (theirs, their_means) = cross_products(model), cross_products(other)
    np.testing.assert_allclose(our_means, their_means, rtol=1e-12)
    scale = np.sqrt(theirs.diagonal()) + 1e-3
    np.testing.assert_allclose((ours - theirs) / np.outer(scale, scale), 0, atol=1e-10)
    assert model.n_rows == other.n_rows
    assert model.engine.encoder.vocabulary() == other.engine.encoder.vocabulary()
