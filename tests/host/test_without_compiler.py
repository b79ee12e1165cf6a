"""Under NUMBA_DISABLE_JIT=1 every model gives the compiled answer."""

import io
import warnings
from functools import partial

import numpy as np
import pytest

import onlinebayes as ob
from tests.contract.cases import CASES, advanced, table
from tests.host.scripts import run

ROWS = table(60).assign(t=np.arange(60.0))
MODELS = {case.name: partial(case.new, chains=1) if case.chain else case.new for case in CASES} | {
    "drift": lambda: ob.NegativeBinomialRegression("count ~ x + drift()", time="t", seed=1),
    "polya-gamma": lambda: ob.NegativeBinomialRegression(
        "count ~ x", approximation="polya-gamma", seed=1
    ),
}


def forecasts(name):
    """After a batch and then single rows: a forecast, the posterior's means, and intervals."""
    model = MODELS[name]().update(ROWS[:55])
    for row in ROWS[55:].to_dict("records"):
        model.update(row)
    with warnings.catch_warnings(action="ignore", category=ob.FitWarning):
        model = advanced(model, 50)
        answers = [model.predict(row), model.summary()["mean"]]
        if not isinstance(model, ob.QuantileRegression):
            answers.append(model.predictive(ROWS[-2:]).interval(0.8))
    return np.concatenate([np.ravel(answer) for answer in answers])


@pytest.mark.parametrize("name", MODELS)
def test_the_interpreted_model_agrees(name):
    code = f"""
        import sys, warnings, numpy as np
        from tests.host.test_without_compiler import forecasts
        warnings.simplefilter("error", RuntimeWarning)
        np.savetxt(sys.stdout, forecasts({name!r}))
    """
    found = np.loadtxt(io.StringIO(run(code, NUMBA_DISABLE_JIT="1")))
    assert found == pytest.approx(forecasts(name), rel=1e-4, abs=1e-6)
