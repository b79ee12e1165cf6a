"""The count model against R's fits of real data."""

import re

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from tests.reference.count_streams import gap, quiet_summary, streamed, whole

BIKES = "count ~ weather + s(hour, by=workingday) + s(day) + s(temp) + s(humidity)"
ADDITIVE = {
    "ragweed_gam": "pollen_count ~ C(year) + s(day_in_season, by=year, k=15) "
    "+ temperature_residual + rain + wind_speed",
    "epil_mixed": "seizures ~ lbase * trt + lage + v4 + (1 | subject)",
}


@pytest.mark.parametrize("name", ["car_claims_glm", "insurance_glm", "epil_glm", "quine_glm"])
def test_coefficients_match_glm_nb(name, data, reference):
    fit = reference[name]
    formula = fit["formulas"][0].replace("factor(", "C(")
    table = ob.NegativeBinomialRegression(formula).update(data(fit["file"])).summary()
    table.index = [re.sub(r"\[T\.(.*?)\]", r"\1", n).replace("C(", "factor(") for n in table.index]
    table = table.rename({"Intercept": "(Intercept)"}).drop("kappa")
    coefficients, errors = pd.Series(fit["coef"]), pd.Series(fit["se"])
    assert set(table.index) == set(coefficients.index)
    assert ((table["mean"] - coefficients) / errors).abs().max() < 0.25
    assert (table["sd"] / errors).between(0.85, 1.15).all()


@pytest.mark.parametrize("name", ADDITIVE)
def test_fitted_values_match_mgcv(name, data, reference):
    rows, theirs = data(reference[name]["file"]), pd.DataFrame(reference[name]["extras"]["fitted"])
    model = ob.NegativeBinomialRegression(ADDITIVE[name]).update(rows)
    ours = model.linear_predictor(rows.iloc[theirs.row])["mean"].to_numpy()
    assert np.sqrt(np.mean(((ours - theirs.fit) / theirs.se) ** 2)) < 0.5
    kappa = model.summary().loc["kappa"]
    assert kappa.lower < reference[name]["extras"]["theta"] < kappa.upper


@pytest.mark.parametrize("size", [1, 24, 2000])
def test_promises_1_and_2_bikes_in_time_order_need_no_notice(size, data):
    rows = data("bike_hourly.csv")
    model, batch = streamed(BIKES, rows, size), whole(BIKES, rows)
    assert gap(model, batch, rows) < 0.25
    assert quiet_summary(model).loc["kappa", "mean"] == pytest.approx(12, rel=0.1)


def test_promise_9_an_empty_cell_is_named(data):
    model = ob.NegativeBinomialRegression("days ~ eth + age * lrn").update(data("quine.csv"))
    with pytest.warns(ob.FitWarning, match=r"cannot identify age\[T.F3\]:lrn\[T.SL\]"):
        assert np.isfinite(model.summary().to_numpy()).all()
