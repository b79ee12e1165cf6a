"""The memory that a static count model takes beside many groups."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob

SMOOTHS = "s(x, k=30) + s(z, k=30)"


def table(n, groups):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(n), "z": rng.random(n), "g": rng.integers(groups, size=n)})
    return data.assign(y=rng.poisson(np.exp(1 + data.x + 0.5 * np.cos(data.g))))


def peak_bytes(call):
    call()  # compiles
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
@pytest.mark.parametrize("term", ["(1 | g)", "C(g)"])
def test_new_groups_in_a_forecast_take_no_memory_for_each_column(term):
    model = ob.NegativeBinomialRegression(f"y ~ {SMOOTHS} + {term}").update(table(2000, 150))
    rows = table(20_000, 1).assign(g=np.arange(20_000))
    one_for_each_column = 8 * 60 * len(rows)
    assert peak_bytes(lambda: model.predictive(rows).rvs(2)) < one_for_each_column


def test_each_new_group_has_an_effect_of_its_own():
    model = ob.NegativeBinomialRegression("y ~ x + (1 | g)").update(table(2000, 150))
    rows = pd.DataFrame({"x": 1.0, "g": [900, 900, 901, 3]})
    correlations = np.corrcoef(model.predictive(rows).rvs(4000, random_state=0).T)[0]
    assert correlations[1] > 0.3 and np.abs(correlations[2:]).max() < 0.06


def test_a_fit_holds_one_set_of_sums_at_a_time():
    rows = table(9000, 3000)
    formula = f"y ~ {SMOOTHS} + (1 | g)"
    sums = 8 * 8 * 63 * rows.g.nunique()
    assert peak_bytes(lambda: ob.NegativeBinomialRegression(formula).update(rows)) < 2.2 * sums
