"""Files of every released format version still open, answer as they did, and go on learning."""

import json
import pickle
import shutil

import numpy as np
import pytest

import onlinebayes as ob
from tests.contract import saved_cases, saved_models
from tests.contract.cases import CASES
from tests.contract.saved_models import FOLDER

pytestmark = [
    pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning"),
    pytest.mark.usefixtures("plain_widths"),  # those of version 1
]

DRAWS = 400
STANDARD_ERRORS = 6  # of a quartile, each about the interquartile range over the root of the ess


def each_file(pattern):
    paths = sorted(FOLDER.glob(f"*/{pattern}"))
    return pytest.mark.parametrize("path", paths, ids=[f"{p.parent.name}-{p.stem}" for p in paths])


def recorded(path, suffix=".json"):
    return json.loads(path.with_suffix(suffix).read_text())


def assert_same_summary(now, then):
    """Kappa's law may have so long a tail that only its interval is held to account."""
    assert now["names"] == then["names"]
    others = np.array(then["names"]) != "kappa"
    (means, sds), (old_means, old_sds) = (
        np.array(each["summary"])[others].T for each in (now, then)
    )
    np.testing.assert_array_less(abs(means - old_means), 0.02 * old_sds + 1e-12)
    np.testing.assert_allclose(sds, old_sds, rtol=0.02, atol=1e-12)
    if "intervals" in then:
        intervals, old = np.array(now["intervals"]), np.array(then["intervals"])
        np.testing.assert_array_less(abs(intervals - old) / (np.diff(old) + 1e-9), 0.01)
        np.testing.assert_allclose(now["predictors"], then["predictors"], rtol=0.02, atol=1e-3)


def assert_same_posterior(model, then):
    now = saved_models.quartiles(model, DRAWS)
    assert (now["n_rows"], now["names"]) == (then["n_rows"], then["names"])
    quartiles, old = np.array(now["quartiles"]), np.array(then["quartiles"])
    gaps = quartiles - old
    if isinstance(model, ob.QuantileRegression) and model.engine.settings.adjusts:
        gaps = gaps.mean(axis=1, keepdims=True)  # new rows bring widths from pooled densities
    errors = abs(gaps).max(axis=1) / (old[:, 1] - old[:, 0] + 1e-9)
    if then["ess"] is None and "cor(1,x|site)" in now["names"] and "x" not in now["names"]:
        # With no mean slope these lie on a ridge, where the release stopped short of the mode.
        on_ridge = np.isin(now["names"], ["Intercept", "cor(1,x|site)"])
        np.testing.assert_array_less(errors, np.where(on_ridge, 0.1, 0.05))
    elif then["ess"] is None:
        np.testing.assert_array_less(errors, 0.05)
    else:
        variances = 1 / np.array(now["ess"]) + 1 / np.array(then["ess"])
        np.testing.assert_array_less(errors, STANDARD_ERRORS * np.sqrt(variances))


def test_every_model_has_a_file():
    kinds = {type(ob.load(path)).__name__ for path in FOLDER.glob("*/*.npz")}
    assert kinds == {case.model for case in CASES}


@each_file("*.npz")
def test_a_released_file_gives_the_answers_it_gave(path):
    then = recorded(path)
    now = saved_models.answers(ob.load(path), path.stem)
    for name in then.keys() & {"n_rows", "n_dropped", "metadata"}:
        assert now[name] == then[name]
    if "forecasts" in then:
        np.testing.assert_allclose(now["forecasts"], then["forecasts"], rtol=1e-6)
    if "forecast_variances" in then:
        np.testing.assert_allclose(now["forecast_variances"], then["forecast_variances"], rtol=0.02)
    if "summary" in then:
        assert_same_summary(now, then)


@each_file("*.npz")
def test_a_released_file_saved_again_goes_on_learning_as_it_did(path):
    model = ob.from_bytes(ob.load(path).to_bytes())
    assert_same_posterior(saved_models.after_more_rows(model), recorded(path, ".later.json"))


@each_file("warm-up-*.npz")
def test_a_released_checkpoint_resumes_in_warm_up(path, tmp_path):
    checkpoint = shutil.copy(path, tmp_path)
    model = dict(saved_cases.paused_jobs())[path.stem].sample(DRAWS, checkpoint=checkpoint)
    assert model.draws().equals(ob.load(path).sample(DRAWS).draws())
    assert_same_posterior(model, recorded(path, ".resumed.json"))


@each_file("*.pickle")
def test_a_released_river_pickle_answers_and_learns_as_it_did(path):
    estimator = pickle.loads(path.read_bytes())
    np.testing.assert_allclose(saved_models.river_answers(estimator), recorded(path), rtol=1e-4)
    later = recorded(path, ".later.json")
    saved_models.after_more_events(estimator)
    assert_same_posterior(saved_cases.inner_model(estimator), later)
    forecasts = saved_models.river_answers(pickle.loads(pickle.dumps(estimator)))
    np.testing.assert_allclose(forecasts, later["forecasts"], rtol=0.01, atol=0.03)
