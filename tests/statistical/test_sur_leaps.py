"""Leaps for Student-t errors: their derivatives, where they are used, and what they draw."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.engines.sur import student_sampler
from onlinebayes.engines.sur.student_mode import StudentPosterior

FORMULAS = ["a ~ x + z", "b ~ x + z"]
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


def table(n=1000, df=3.0):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, n))
    errors = rng.normal(size=(2, n)) + rng.exponential(size=n)  # skewed, so the law is wrong
    a, b = [1 + x, 2 * z] + errors / np.sqrt(rng.chisquare(df, n) / df)
    return pd.DataFrame({"x": x, "z": z, "a": a, "b": b, "rare": np.arange(n) < 2})


def model(formulas=FORMULAS, **options):
    return ob.SUR(formulas, errors="student-t", seed=0, screen=False, **options)


def sampler_of(fitted):
    return fitted.engine.present()[1]


def test_derivatives_match_differences():
    sampler = sampler_of(model().update(table()))
    posterior = StudentPosterior(sampler.rows, sampler.terms, sampler.prior)
    point = sampler.leaps.proposal.centre + 0.05
    gradient, curvature, _ = posterior.derivatives(point)
    for a, step in enumerate(1e-5 * np.eye(len(point))):
        rise = posterior.log_density(point + step) - posterior.log_density(point - step)
        assert rise / 2e-5 == pytest.approx(gradient[a], abs=1e-4)
        fall = posterior.derivatives(point - step)[0] - posterior.derivatives(point + step)[0]
        np.testing.assert_allclose(fall / 2e-5, curvature[a], atol=1e-3)


@pytest.mark.parametrize(
    ("df", "options"),
    [
        (1.0, {}),
        (300.0, {"prior": {"a:x": ob.Normal(0.9, 0.02)}}),
        (3.0, {"nu": 4, "constraints": ["a:z = b:x + 0.05"]}),
    ],
)
def test_leaps_and_gibbs_sweeps_agree(df, options, monkeypatch):
    def both_tables(leaping):
        fitted = model(**options).update(table(df=df)).sample(5000)
        assert bool(sampler_of(fitted).leaps) == leaping
        return pd.concat([fitted.summary(), fitted.error_summary()])

    leaps = both_tables(True)
    monkeypatch.setattr(student_sampler, "plan_leaps", lambda *_: None)
    gibbs = both_tables(False)
    assert (abs(leaps["mean"] - gibbs["mean"]) <= 0.05 * gibbs["sd"]).all()
    np.testing.assert_allclose(leaps["sd"], gibbs["sd"], rtol=0.05)


@pytest.mark.parametrize("formula", ["a ~ x + rare", "a ~ s(x, k=6)"])
def test_a_posterior_that_is_far_from_normal_is_left_to_gibbs(formula):
    assert sampler_of(model([formula, "b ~ z"]).update(table())).leaps is None


def test_wild_rows_and_a_chain_left_far_behind_do_no_harm():
    later = table(3000)[1000:].assign(a=lambda rows: rows.a + 2)
    later.loc[1500, "b"] = 1e9
    carried = model().update(table()).sample(50).update(later).summary()
    fresh = model().update(pd.concat([table(), later])).summary()
    assert (abs(carried["mean"] - fresh["mean"]) < 0.15 * fresh["sd"]).all()


def test_promise_5_leaps_resume_bit_for_bit(tmp_path):
    model().update(table()).sample(100, threads=1).save(tmp_path / "model.npz")
    resumed = ob.load(tmp_path / "model.npz").sample(700, threads=2)
    assert sampler_of(resumed).leaps
    assert resumed.draws().equals(model().update(table()).sample(700).draws())
