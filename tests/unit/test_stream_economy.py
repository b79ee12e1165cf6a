"""Work and bytes that a static count stream does without."""

import math

import numpy as np
import pytest

import onlinebayes as ob
from onlinebayes.checkpoint import trusted
from onlinebayes.engines.streaming import fit, stream
from onlinebayes.posterior.gaussian import Gaussian


@pytest.mark.parametrize("half_life", [None, 5000])
def test_anchors_are_kept_only_once_rows_are_frozen(half_life, monkeypatch):
    monkeypatch.setattr(trusted, "knows", lambda data: False)
    rng = np.random.default_rng(0)
    model = ob.NegativeBinomialRegression("y ~ x", half_life=half_life)
    seen = set()
    for _ in range(12):
        x = rng.random(700)
        model.update({"x": x, "y": rng.poisson(np.exp(x))})
        model = ob.from_bytes(model.to_bytes())
        memory = model.engine.state.memory
        has_frozen = memory.frozen is not None
        assert len(memory.anchors.gained) == has_frozen * len(memory.rows)
        seen.add(has_frozen)
    assert seen == {False, True}


def test_marginal_groups_integrate_theta_out():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(4, 4))
    gaussian = Gaussian(np.vstack([root @ root.T, rng.normal(size=4)]), rng.normal(size=(3, 2, 7)))
    gains, own, means = np.split(gaussian.groups.copy(), [4, 6], axis=2)
    expected = [
        -gains @ gaussian.cov,
        own + gains @ gaussian.cov @ gains.mT,
        means - gains @ gaussian.mean[:, None],
    ]
    np.testing.assert_allclose(gaussian.marginal_groups(), np.concatenate(expected, axis=2))


def test_a_file_leaves_out_the_buffers_room_and_loading_gives_it_back():
    rng = np.random.default_rng(0)
    model = ob.NegativeBinomialRegression("y ~ x")
    model.update({"x": rng.random(500), "y": rng.poisson(3, 500)})
    model.update({"x": 0.5, "y": 2})
    assert len(model.engine.tree()["state"].buffer.rows) == 1
    loaded = ob.from_bytes(model.to_bytes())
    np.testing.assert_array_equal(loaded.engine.state.buffer.rows, model.engine.state.buffer.rows)


def counting(monkeypatch, module, name):
    calls = []
    function = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(1) or function(*given))
    return calls


@pytest.mark.parametrize("sd", [0.05, 0.2, 2.0])
def test_the_sd_of_well_informed_groups_settles_in_few_steps(sd, monkeypatch):
    rng = np.random.default_rng(0)
    groups = np.arange(2000) % 20
    y = rng.poisson(np.exp(4 + rng.normal(0, sd, 20)[groups]))
    steps = counting(monkeypatch, fit, "_solved")
    model = ob.NegativeBinomialRegression("y ~ (1 | g)", kappa=math.inf, screen=False)
    model.update({"g": groups, "y": y})
    assert len(steps) <= 5


def test_single_rows_bring_no_refit_for_each_of_many_levels(monkeypatch):
    rng = np.random.default_rng(0)
    model = ob.NegativeBinomialRegression("y ~ g")
    model.update({"g": [f"g{row % 32}" for row in range(640)], "y": rng.poisson(3, 640)})
    refits = counting(monkeypatch, stream, "refit")
    for level in range(32, 72):
        model.update({"g": f"g{level}", "y": rng.poisson(3)})
    assert not refits
    assert len(model.summary()) == 72 + 1
