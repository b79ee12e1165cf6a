"""River's own checks, and the adapters inside river's own tools."""

import copy
import pickle
import random

import numpy as np
import pytest

pytest.importorskip("river")

from river import (
    checks,
    compose,
    conf,
    ensemble,
    evaluate,
    metrics,
    model_selection,
    preprocessing,
    tree,
    utils,
)

from onlinebayes.adapters.river import (
    NegativeBinomialRegressor,
    QuantileRegressor,
    ShiftDetector,
    SURRegressor,
    TailProbabilityScorer,
)

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")

single = pytest.mark.parametrize("kind", [NegativeBinomialRegressor, QuantileRegressor])


def stream(count=400):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, (count, 2))
    y = rng.poisson(np.exp(4 + 0.5 * x[:, 0]))
    return [({"a": a, "b": b}, c) for (a, b), c in zip(x.tolist(), y.tolist(), strict=True)]


def relative(mean_error):
    """As a share of the least error that ignoring the features allows."""
    counts = [y for _, y in stream()]
    return mean_error.get() / np.abs(counts - np.median(counts)).mean()


def error(model):
    return relative(evaluate.progressive_val_score(stream(), model, metrics.MAE()))


@pytest.mark.parametrize(
    "kind",
    [
        NegativeBinomialRegressor,
        QuantileRegressor,
        SURRegressor,
        TailProbabilityScorer,
        ShiftDetector,
    ],
)
def test_check_estimator(kind):
    random.seed(0)
    checks.check_estimator(kind())


@single
def test_in_a_pipeline_with_intervals(kind):
    model = preprocessing.StandardScaler() | kind(confidence_level=0.9, seed=0)
    assert error(model) < 0.5
    x = {"a": 1.5, "b": 0.0}
    assert model.predict_one(x) in model.predict_one(x, with_interval=True)


@single
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: ensemble.BaggingRegressor(model, n_models=2, seed=0),
        lambda model: ensemble.SRPRegressor(model, n_models=2, subspace_size=2, lam=1, seed=0),
        lambda model: ensemble.EWARegressor([model, model.clone({"terms": "b"})], None, 1e-5),
        lambda model: tree.HoeffdingTreeRegressor(leaf_prediction="model", leaf_model=model),
        conf.RegressionJackknife,
    ],
    ids=["bagging", "patches", "experts", "tree", "jackknife"],
)
def test_in_wrappers(kind, wrap):
    assert error(wrap(kind(seed=0))) < 0.5


@single
def test_model_selection_finds_the_right_terms(kind):
    candidates = utils.expand_param_grid(kind(seed=0), {"terms": ["b", "a", "1"]})
    selector = model_selection.GreedyRegressor(candidates, metrics.MAE())
    error(selector)
    assert selector.best_model.terms == "a"


def test_sur_in_progressive_validation():
    rows = [(x, {"count": y, "sum": x["a"] + x["b"] + y % 2}) for x, y in stream()]
    model = compose.Select("a", "b") | SURRegressor(seed=0)
    metric = metrics.multioutput.PerOutput(metrics.MAE())
    errors = evaluate.progressive_val_score(rows, model, metric).get()
    assert relative(errors["count"]) < 0.5 and errors["sum"].get() < 0.6


@pytest.mark.parametrize("kind", [NegativeBinomialRegressor, QuantileRegressor, SURRegressor])
@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: model.clone(include_attributes=True),
    ],
    ids=["deepcopy", "pickle", "clone"],
)
def test_promise_5_a_copy_goes_on_bit_for_bit_and_alone(kind, duplicate):
    def run(model, rows):
        found = []
        for x, y in rows:
            found.append(model.predict_one(x))
            model.learn_one(x, {"u": y, "v": x["b"] + y % 3} if kind is SURRegressor else y)
        return found

    rows = [(x | {"late": y % 2} if i > 70 else x, y) for i, (x, y) in enumerate(stream(100))]
    original = kind()
    run(original, rows[:50])
    twin = duplicate(original)
    assert run(twin, rows[50:]) == run(original, rows[50:])
    assert twin.model.n_rows == original.model.n_rows == 100
