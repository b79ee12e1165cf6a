"""Models with many levels or columns: sparse products change no answer, and the chains mix."""

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.engines.quantile import columns, moves
from onlinebayes.engines.quantile.slicing.lines import LENGTH
from onlinebayes.engines.quantile.sparse_design import SparseDesign
from onlinebayes.posterior.diagnostics import diagnose
from tests.reference.quantile_gibbs import plain_gibbs

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")

ROWS = 3000


@pytest.fixture(scope="module")
def table():
    """Levels of `f` have from one row to hundreds. `g` is nested in `f`, and `h` crosses both."""
    rng = np.random.default_rng(0)
    g = (200 * rng.random(ROWS) ** 3).astype(int)
    f = g // 4
    f[:2] = 50, 51
    g[:2] = 200, 201
    h = rng.integers(40, size=ROWS)
    x = rng.normal(size=ROWS)
    of_group = rng.normal(size=202)[g]
    effects = rng.normal(size=52)[f] + rng.normal(0, 0.5, 202)[g] + rng.normal(0, 0.3, 40)[h]
    return pd.DataFrame(
        {
            "y": x + of_group + effects + rng.standard_t(4, ROWS),
            "x": x + 3,
            "of_group": of_group,
            "f": pd.Categorical(f),
            "g": pd.Categorical(g),
            "h": pd.Categorical(h),
            "weight": rng.uniform(1, 3, ROWS),
        }
    )


def assembly_of(model):
    return model.engine.present()[1]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + f", {"quantiles": [0.3, 0.8]}),
        ("y ~ x + f + h", {"sampling_weights": "weight", "cluster": "g"}),
        ("y ~ x + f + (1 | g) + (1 | h)", {"quantiles": [0.3, 0.8]}),
        ("y ~ x + (1 | h) + (1 | f)", {}),
    ],
)
def test_a_sparse_design_is_fitted_and_adjusted_as_its_array(table, monkeypatch, formula, options):
    sparse = ob.QuantileRegression(formula, seed=0, **options).update(table).sample(20)
    assert isinstance(assembly_of(sparse).targets[0].design, SparseDesign)
    monkeypatch.setattr(columns, "is_sparse", lambda *sizes: False)
    dense = ob.from_bytes(sparse.to_bytes())
    assert isinstance(assembly_of(dense).targets[0].design, np.ndarray)
    ours, theirs = sparse.draws(), dense.draws()
    np.testing.assert_array_less(abs(ours - theirs).max() / theirs.std(), 1e-4)


def test_levels_of_a_factor_match_the_plain_twin(table, monkeypatch):
    monkeypatch.setattr(columns, "is_sparse", lambda *sizes: True)
    rows = table[:300].assign(
        f=lambda rows: pd.Categorical(rows.f.astype(int) // 10 + (rows.f == 51))
    )
    prior = {"Intercept": ob.Normal(2, 0.3), "f[T.1]": ob.Normal(1, 0.1)}
    model = ob.QuantileRegression("y ~ x * f", quantiles=0.8, adjust=False, prior=prior, seed=0)
    fast = model.update(rows).sample(2000).engine.drawn().sample.flat
    (target,) = assembly_of(model).targets
    lines = assembly_of(model)._moves[0]._lines
    assert len(lines.fixed) - len(lines.penalised) > rows.f.nunique()  # its levels, and slopes
    design = np.asarray(target.design)
    rng = np.random.default_rng(1)
    plain = plain_gibbs(rng, design, target.response, 0.8, target.prior, [], 12_000)[500:]
    for threshold in np.quantile(np.vstack([plain, fast]), [0.1, 0.5, 0.9], axis=0):
        below = [(draws < threshold).astype(float) for draws in (plain, fast)]
        variance = sum(b.var(axis=0) / diagnose(b[None]).ess for b in below)
        gap = below[0].mean(axis=0) - below[1].mean(axis=0)
        assert (np.abs(gap) < 4 * np.sqrt(variance)).all()


def test_curves_by_level_read_their_own_rows_and_match_trajectories(table, monkeypatch):
    rows = table[:600].assign(third=lambda rows: rows.h.astype(int) % 3)
    fits = []
    for takes_trajectories in True, False:
        monkeypatch.setattr(moves, "suits_hamiltonian", lambda *_, own=takes_trajectories: own)
        model = ob.QuantileRegression("y ~ s(x, by=third, k=6) + (1 | h)", adjust=False, seed=0)
        fits.append(model.update(rows).sample(3000).linear_predictor(rows))
    lengths = assembly_of(model)._moves[0]._lines.extents[:, LENGTH]
    assert set(lengths[:12]) == set(rows.third.value_counts())
    theirs, ours = fits
    np.testing.assert_array_less(abs(ours["mean"] - theirs["mean"]), 0.12 * theirs["sd"])
    assert np.mean(np.log(ours["sd"] / theirs["sd"]) ** 2) ** 0.5 < 0.03


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + f + h",
        "y ~ x * h",
        "y ~ x + of_group + (1 | g)",
        "y ~ x + of_group + (1 | f) + (1 | g) + (1 | h)",
        "y ~ s(x) + f + (1 | g)",
    ],
)
def test_a_draw_in_five_is_independent(table, formula):
    model = ob.QuantileRegression(formula, quantiles=0.8, seed=0).update(table).sample(500)
    assert model.summary().ess.min() > 4 * 500 / 5


def test_promise_5_many_columns_resume_to_the_bit():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(4000, 101))).add_prefix("x")
    model = ob.QuantileRegression("x0 ~ " + " + ".join(rows.columns[1:]), quantiles=0.9, seed=0)
    resumed = ob.from_bytes(model.update(rows).sample(30).to_bytes())
    assert isinstance(assembly_of(model)._moves[0], moves.NearSliceMoves)
    assert resumed.sample(400).draws().equals(model.sample(400).draws())
    assert model.summary().ess.min() > 4 * 400 / 3


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 + x | g)", "(1 + x || g)"])
@pytest.mark.parametrize("others", ["", "(1 | f) + (1 | h) + "])
def test_crossed_effects_are_solved_alike_for_few_columns_and_many(table, others, terms):
    model = ob.QuantileRegression(f"y ~ x + {others}{terms}").update(table)
    curvature = assembly_of(model).approximations[0].curvature
    right = np.random.default_rng(0).normal(size=(len(curvature.coupling), 20))
    many = curvature._solve_groups(right)
    np.testing.assert_allclose(many[:, :2], curvature._solve_groups(right[:, :2]), atol=1e-6)


def test_promise_10_draws_of_too_many_effects_are_refused(table):
    model = ob.QuantileRegression(
        "y ~ (1 + x + I(x**2) | row)", quantiles=list(np.linspace(0.1, 0.9, 190))
    )
    with pytest.raises(ob.DataError, match="limit is 1,500,000"):
        model.update(table.assign(row=np.arange(ROWS))).sample()
