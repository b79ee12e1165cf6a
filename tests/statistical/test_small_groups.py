"""Where groups are small or events few, kappa and the sds have the exact posterior's laws.

Each mean and sd below is `NegativeBinomialMCMC`'s, from four chains of at least 1,500 draws.
"""

import math

import numpy as np
import pytest

import onlinebayes as ob
from tests.reference.crossed import assert_exact, densely, law_table, small_groups, sparsely

GROUPS = "y ~ x + (1 | g)"


@pytest.mark.parametrize(
    ("shape", "exact"),
    [
        ((2000, 2, 1.6), {"kappa": (2.791, 0.146), "sd(1|g)": (0.469, 0.020)}),
        ((2000, 2, 0), {"kappa": (3.973, 0.579), "sd(1|g)": (0.526, 0.030)}),
        ((2000, 3, -0.7, 0.8), {"kappa": (3.040, 0.365), "sd(1|g)": (0.786, 0.029)}),
        ((12, 3, 2), {"kappa": (2.669, 1.175), "sd(1|g)": (0.606, 0.238)}),
    ],
)
def test_kappa_and_the_sd_allow_for_one_another(shape, exact):
    assert_exact(densely(GROUPS, small_groups(*shape)), exact)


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


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g) + (1 | h)"])
@pytest.mark.parametrize("kappa", [0.05, 0.2])
def test_counts_far_below_their_mean_do_not_run_off_with_the_groups_sd(terms, kappa):
    rng = np.random.default_rng(0)
    g, h = rng.integers(100, size=(2, 300))
    means = np.exp(8 + rng.normal(0, 0.5, 100)[g])
    rows = {"g": g, "h": h, "y": rng.poisson(rng.gamma(kappa, means / kappa))}
    summary = ob.NegativeBinomialRegression(f"y ~ {terms}").update(rows).summary()
    assert summary.loc["sd(1|g)", "lower"] < 0.5 < summary.loc["sd(1|g)", "upper"] < 2.5
    assert summary.loc["Intercept", "sd"] < 0.7
