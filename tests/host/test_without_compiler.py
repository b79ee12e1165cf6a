"""Under NUMBA_DISABLE_JIT=1 every model gives the compiled answer."""

import json
import warnings
from functools import partial
from unittest import mock

import numpy as np
import pytest

import onlinebayes as ob
from onlinebayes.engines.chains.run import Stepper
from onlinebayes.engines.streaming.drift import compound_sampling
from onlinebayes.engines.streaming.parts.sampling import normality
from tests.contract.cases import CASES, advanced, table
from tests.host.scripts import run
from tests.unit.test_many_draws import CHAINS, FORMS, NO_EFFECTS, rows_of

ROWS = table(60).assign(t=np.arange(60.0))
MODELS = {case.name: partial(case.new, chains=1) if case.chain else case.new for case in CASES} | {
    "drift": lambda: ob.NegativeBinomialRegression("count ~ x + drift()", time="t", seed=1),
    "polya-gamma": lambda: ob.NegativeBinomialRegression(
        "count ~ x", approximation="polya-gamma", seed=1
    ),
}
SOME = ["counts-rich", "inflated", "drift", "exact-counts", "median", "sur-normal"]
STAGE_SWEEPS = 20  # enough to adapt from; whole stages would take minutes without the compiler


def with_short_stages(stepper, sampler, run, *others, start=Stepper.__init__):
    start(stepper, sampler, run, *others)
    run.stages = tuple(min(sweeps, STAGE_SWEEPS) for sweeps in run.stages)


@mock.patch.object(Stepper, "__init__", with_short_stages)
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
    return np.concatenate([np.ravel(answer) for answer in answers]).tolist()


def at_many_draws():
    draws = np.random.default_rng(0).normal(size=(3, CHAINS))
    observed = np.array([0.0, 3.0, 2.0]), np.array([0.0, 0.0, 1.0])
    return [rows_of(form, *observed).summed(draws, NO_EFFECTS)[0].tolist() for form in FORMS]


def sampled_densities():
    """Of both of a drift's targets, whose chains are NumPy's work with or without the compiler."""
    found = []

    def evaluate(target, *_):
        centres = np.tile(target.first_hyperparameters()[0][:, None], CHAINS)
        deviates = np.random.default_rng(0).normal(size=(target.n_deviates, CHAINS))
        values, gradients, *_ = target.given(centres)(deviates)
        found.extend([*values[:3], *gradients[0, :3]])
        raise InterruptedError

    for options in {}, {"half_life": 100}:
        model = ob.NegativeBinomialRegression("sparse ~ drift()", zero_inflation="~ 1", **options)
        with (
            mock.patch.object(normality, "_FELT_LEVERAGE", 0),
            mock.patch.object(compound_sampling, "run", evaluate),
            warnings.catch_warnings(action="ignore", category=ob.FitWarning),
            pytest.raises(InterruptedError),
        ):
            model.update(ROWS[:12]).summary()
    return found


@pytest.mark.parametrize("names", [SOME, list(MODELS)], ids=["some", "every"])
def test_the_interpreted_models_agree(names, unsampled):
    """Sampling a count law would take minutes, so its densities are compared at one point."""
    code = """
        import json, warnings
        from tests.host.test_without_compiler import at_many_draws, forecasts
        from tests.host.test_without_compiler import normality, sampled_densities
        normality._FELT_LEVERAGE = float("inf")
        warnings.simplefilter("error", RuntimeWarning)
        sampled = {"draws": at_many_draws(), "densities": sampled_densities()}
        print(json.dumps({name: forecasts(name) for name in NAMES} | sampled))
    """
    interpreted = json.loads(run(code.replace("NAMES", repr(names)), NUMBA_DISABLE_JIT="1"))
    for name in names:
        assert interpreted[name] == pytest.approx(forecasts(name), rel=1e-4, abs=1e-6), name
    np.testing.assert_allclose(interpreted["draws"], at_many_draws(), rtol=1e-8)
    np.testing.assert_allclose(interpreted["densities"], sampled_densities(), 1e-4, 1e-4)
