"""`sur_mle` against R's systemfit."""

import json
import pickle
import shutil
import subprocess

import numpy as np
import pytest

import onlinebayes as ob
from examples.sur_paper_table import FORMULAS, simulate

RESTRICTED = """
suppressMessages(library(systemfit))
firms <- c("gm", "ch", "ge", "wh", "us")
equations <- lapply(sprintf("invest_%1$s ~ value_%1$s + capital_%1$s", firms), as.formula)
names(equations) <- firms
restrictions <- c("gm_value_gm - ch_value_ch = 0", "ge_capital_ge + 2 * wh_capital_wh = 0.2",
                  "ch_(Intercept) - wh_(Intercept) = 0")
fit <- systemfit(equations, "SUR", data = read.csv(file("stdin")), restrict.matrix = restrictions,
                 maxiter = 1000, tol = 1e-12, methodResidCov = "noDfCor")
cat(jsonlite::toJSON(list(coef(fit), sqrt(diag(vcov(fit)))), digits = NA))
"""


def assert_matches(table, coef, se):
    assert np.abs((table["mean"] - coef) / se).max() < 1e-4
    assert np.allclose(table["sd"], se, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "name", ["grunfeld5", "seoul_tmax", "pnw_temperature", "crsp_daily", "kmenta"]
)
@pytest.mark.filterwarnings("ignore:The residual sd")
def test_it_matches_each_reference_fit(name, data, reference):
    fit = reference[f"{name}_sur"]
    steps = None if fit["extras"]["iterated"] else 1
    table = ob.sur_mle(fit["formulas"], data(fit["file"]), max_iterations=steps)
    names = [key.replace("(Intercept)", "Intercept") for key in fit["coef"]]
    assert [":".join(each) for each in table.index] == names
    assert_matches(table, list(fit["coef"].values()), list(fit["se"].values()))
    sds = np.sqrt(np.diag(table.attrs["residual_covariance"]))
    assert np.allclose(sds, fit["extras"]["residual_sd"], rtol=1e-5, atol=0)


@pytest.mark.filterwarnings("ignore:The residual sd")
def test_constraints_match_systemfit(data, reference, tmp_path):
    probe = ["Rscript", "-e", "library(systemfit); library(jsonlite)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("R with systemfit is absent")
    rows, script = data("grunfeld5.csv"), tmp_path / "fit.R"
    script.write_text(RESTRICTED)
    output = subprocess.check_output(["Rscript", script], input=rows.to_csv(), text=True)
    constraints = [
        "invest_gm:value_gm = invest_ch:value_ch",
        "invest_ge:capital_ge + 2 * invest_wh:capital_wh = 0.2",
        {("invest_ch", "Intercept"): 1, ("invest_wh", "Intercept"): -1},
    ]
    table = ob.sur_mle(reference["grunfeld5_sur"]["formulas"], rows, constraints=constraints)
    assert_matches(table, *json.loads(output))


def test_promise_9_an_unbounded_likelihood_is_named(data, reference):
    with pytest.raises(ob.DataError, match=r"unbounded.*consump_demand, consump_supply"):
        ob.sur_mle(reference["kmenta_sur"]["formulas"], data("kmenta.csv"))


def test_promise_9_it_warns_when_least_squares_fits_much_better(data, reference):
    with pytest.warns(ob.FitWarning, match="times that of least squares"):
        ob.sur_mle(reference["seoul_tmax_sur"]["formulas"], data("seoul_tmax.csv"))


def test_promise_3_units_do_not_matter():
    rows = simulate(50)
    plain = ob.sur_mle(FORMULAS, rows, constraints="y1:x2 = y2:x3")
    moved = rows.assign(x1=rows.x1 + 1e6, y1=rows.y1 * 1e9)
    moved = ob.sur_mle(FORMULAS, moved, constraints="y1:x2 = 1e9 * y2:x3")
    units = np.array([1e9, 1e9, 1, 1, 1])[:, None]
    assert np.allclose(moved.to_numpy()[1:] / units, plain.to_numpy()[1:], rtol=1e-7)


def test_a_constraint_can_identify_collinear_columns():
    rows = simulate(50).eval("x2 = 2 * x1")
    with pytest.raises(ob.DataError, match="cannot identify x1, x2"):
        ob.sur_mle(FORMULAS, rows)
    table = ob.sur_mle(FORMULAS, rows, constraints="y1:x2 = 0")
    assert np.allclose(table.drop(("y1", "x2")), ob.sur_mle(["y1 ~ x1", FORMULAS[1]], rows))


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        (["y1 ~ s(x1)"], {}, "takes no s"),
        (["y1 ~ x1", "y1 ~ x2"], {}, "Name them"),
        ([], {}, "from 1 to"),
        (FORMULAS, {"constraints": ["y1:x1 = 1", "2 * y1:x1 = 3"]}, "contradicts"),
        (FORMULAS, {"constraints": "y1:x9 = 0"}, "The names are"),
        (FORMULAS, {"max_iterations": 0}, "whole number"),
    ],
)
def test_bad_arguments_are_named(formulas, options, message):
    with pytest.raises(ob.Error, match=message):
        ob.sur_mle(formulas, simulate(30), **options)


def test_the_table_tests_and_forecasts_as_least_squares_does_with_shared_regressors():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=80), rng.choice(["a", "b"], 80)
    y = (3 + x)[:, None] + rng.normal(size=(80, 2)) @ [[1, 0.5], [0, 1]]
    rows = {"x": x, "g": g, "u": y[:, 0], "v": y[:, 1]}
    fit = pickle.loads(pickle.dumps(ob.sur_mle(["u ~ g + x", "v ~ g + x"], rows)))
    design = np.column_stack([np.ones(80), g == "b", x])
    beta = np.linalg.lstsq(design, y)[0]
    errors = y - design @ beta
    cov = np.kron(errors.T @ errors / 80, np.linalg.inv(design.T @ design))
    np.testing.assert_allclose(fit.predict(rows), design @ beta)
    np.testing.assert_allclose(fit.cov(), cov, atol=1e-10)
    found = fit.contrast("u:x = v:x").iloc[0]
    assert found["mean"] == pytest.approx(beta[2, 0] - beta[2, 1])
    assert found["sd"] ** 2 == pytest.approx(cov[2, 2] + cov[5, 5] - 2 * cov[2, 5])
