"""Whole analyses, as the examples make them, and the calls that they lean on."""

import numpy as np
import pytest

import onlinebayes as ob
from examples import extra_zeros, stock_outs

Counts = ob.NegativeBinomialRegression


def test_extra_zeros_find_the_effect_through_both_parts(tmp_path):
    ratio = extra_zeros.main(tmp_path).iloc[0]
    true = np.exp(-0.3) * (1 + np.exp(-2.5)) / (1 + np.exp(-0.5))
    assert ratio["lower"] < true < ratio["upper"] < 0.7
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_stock_outs_hide_demand_only_from_the_naive_model():
    shares = stock_outs.main()
    assert shares["naive"] < 0.9 < shares["censored"] < 1.1


def test_a_backtest_gives_no_score_that_leaves_out_the_rows_that_sold_out():
    sales = stock_outs.simulate(n_days=21)
    model = Counts("sold ~ promotion", censored="sold_out")
    found = ob.backtest(model, sales, time="day", horizon="7d", origins=2)
    assert found.log_score.notna().all()
    assert found[["crps", "coverage_90"]].isna().all(axis=None)


def test_a_part_needs_only_its_own_columns():
    visits = extra_zeros.simulate()
    model = Counts("calls ~ arrival", zero_inflation="~ food").update(visits)
    for part, column in [("mean", "arrival"), ("zero", "food")]:
        alone = model.linear_predictor(visits[[column]], part=part)
        assert alone.equals(model.linear_predictor(visits, part=part))


def test_times_held_as_text_are_told_how_to_convert():
    with pytest.raises(ob.DataError, match="to_datetime"):
        Counts("y ~ drift()", time="day").update({"y": 1, "day": "2025-01-01"})


def test_one_quantile_plots_its_slopes_together():
    model = ob.QuantileRegression("demand ~ promotion + item", seed=0).update(stock_outs.simulate())
    assert [axis.get_title() for axis in model.plot().axes] == ["Coefficients"]
