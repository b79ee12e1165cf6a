"""Where groups are small or events few, kappa and the sds have the exact posterior's laws.

Each mean and sd below is `NegativeBinomialMCMC`'s, from four chains of at least 1,500 draws.
"""

import math

import numpy as np
import pytest

import onlinebayes as ob
from tests.reference.crossed import assert_exact, densely, law_table, small_groups, sparsely, table

GROUPS = "y ~ x + (1 | g)"


@pytest.mark.parametrize(
    ("shape", "exact"),
    [
        ((2000, 2, 1.6), {"kappa": (2.791, 0.146), "sd(1|g)": (0.469, 0.020)}),
        ((2000, 2, 0), {"kappa": (3.973, 0.579), "sd(1|g)": (0.526, 0.030)}),
        ((2000, 3, -2, 1, 1), {"kappa": (1.107, 0.192), "sd(1|g)": (0.977, 0.059)}),
        ((12, 3, 2), {"kappa": (2.669, 1.175), "sd(1|g)": (0.606, 0.238)}),
    ],
)
def test_kappa_and_the_sd_allow_for_one_another(shape, exact):
    assert_exact(densely(GROUPS, small_groups(*shape)), exact)


def test_one_row_a_group_leaves_kappa_and_the_sd_on_a_ridge():
    """The chains mix slowly here, so these are from quadrature over a fine grid of the two."""
    model = densely(GROUPS, small_groups(1000, 1, 1.6))
    exact = {"Intercept": (1.614, 0.0712), "x": (0.425, 0.0313), "sd(1|g)": (0.474, 0.137)}
    assert_exact(model, exact)
    ends = model.summary()[["lower", "upper"]]
    np.testing.assert_allclose(ends.loc["Intercept"], [1.435, 1.726], atol=0.01)
    np.testing.assert_allclose(ends.loc["sd(1|g)"], [0.221, 0.784], atol=0.01)
    np.testing.assert_allclose(1 / ends.loc["kappa"], [1 / 1.642, 1 / 38.2], atol=0.01)


def test_a_ridge_is_followed_far_from_the_fit_and_keeps_the_mean_count():
    """The fit itself has a kappa near 7, and too small an sd."""
    rows = small_groups(2000, 1, 2, sd=1, kappa=1000)
    model = densely(GROUPS, rows)
    summary = model.summary()
    assert summary.loc["kappa", "upper"] > 100
    assert summary.loc["Intercept", "lower"] < 2 < summary.loc["Intercept", "upper"]
    new = model.linear_predictor({"g": ["new"], "x": [0.0]})
    assert (new["mean"] + new["sd"] ** 2 / 2).item() == pytest.approx(2.5, abs=0.03)


def test_the_sd_of_rare_poisson_counts():
    rows = small_groups(2000, 3, -2.5, sd=1)
    assert_exact(densely(GROUPS, rows, kappa=math.inf), {"sd(1|g)": (1.074, 0.059)})


def test_kappa_allows_for_the_levels_of_a_plain_factor():
    rows = small_groups(400, 2, 2.5)
    assert_exact(densely("y ~ x + g", rows), {"kappa": (3.247, 0.299)})
    named = sparsely("y ~ x + g", rows, prior={"g[T.g7]": ob.Normal(0, 0.1)})
    assert_exact(named, {"kappa": (3.257, 0.301)})


def test_crossed_groups_with_few_events():
    rows = law_table(3000, 600, 300, log_mean=-1, seed=5)
    exact = {"kappa": (3.025, 0.997), "sd(1|g)": (0.275, 0.081), "sd(1|h)": (0.281, 0.058)}
    assert_exact(sparsely("y ~ x + w + (1 | g) + (1 | h)", rows), exact)


def test_sloped_groups_allow_for_kappa_and_for_an_sd_that_may_be_zero():
    exact = {"kappa": (2.691, 0.285), "sd(x|g)": (0.096, 0.056), "cor(1,x|g)": (0.146, 0.443)}
    assert_exact(densely("y ~ x + (1 + x | g)", table(2000, 500, 1)), exact)


def test_given_atoms_of_kappa_are_widened_too():
    atoms = [2.2 + 0.05 * j for j in range(30)]
    model = densely(GROUPS, small_groups(2000, 2, 1.6), kappa=atoms)
    assert_exact(model, {"kappa": (2.791, 0.146)})


def test_groups_need_no_other_coefficient():
    rows = small_groups(100, 2, 0)
    assert densely("y ~ 0 + (1 | g)", rows).summary().loc["sd(1|g)", "mean"] < 1


def test_rows_of_hardly_any_weight_leave_the_sd_at_its_prior():
    """That is half-Cauchy, with a median of one."""
    rows = small_groups(60, 6, -2).assign(n=5e-4)
    assert densely("y ~ 0 + (1 | g)", rows, weights="n").draws()["sd(1|g)"].median() < 2


def scattered(kappa):
    """Most counts lie far below their mean."""
    rng = np.random.default_rng(0)
    g, h = rng.integers(100, size=(2, 300))
    means = np.exp(8 + rng.normal(0, 0.5, 100)[g])
    return {"g": g, "h": h, "y": rng.poisson(rng.gamma(kappa, means / kappa))}


@pytest.mark.parametrize(
    ("terms", "kappa"), [("(1 | g)", 0.05), ("(1 | g)", 0.2), ("(1 | g) + (1 | h)", 0.2)]
)
def test_counts_far_below_their_mean_do_not_run_off_with_the_groups_sd(terms, kappa):
    summary = ob.NegativeBinomialRegression(f"y ~ {terms}").update(scattered(kappa)).summary()
    assert summary.loc["sd(1|g)", "lower"] < 0.5 < summary.loc["sd(1|g)", "upper"] < 2.5
    assert summary.loc["Intercept", "sd"] < 0.45


def test_such_counts_give_crossed_sds_their_exact_widths():
    exact = {"sd(1|g)": (0.552, 0.375), "sd(1|h)": (0.587, 0.412)}
    assert_exact(densely("y ~ (1 | g) + (1 | h)", scattered(0.05)), exact)
