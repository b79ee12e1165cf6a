"""Write the saved files that this format version lacks, each beside the answers that it gives.

Run it as `python -m tests.contract.saved_models` at a release. Files that exist are never replaced.
`name.json` has the answers on opening, and `name.later.json` those after more rows.
"""

import json
import pickle
import warnings
from pathlib import Path

import onlinebayes as ob
from onlinebayes.checkpoint.format import VERSION
from tests.contract import saved_cases as cases
from tests.contract.saved_cases import rows

FOLDER = Path(__file__).parent / "saved"
REFERENCE_DRAWS = 10_000
WITHOUT_DRAWS = ("no-rows", "no-draws", "warm-up")
"""Files with these in their names can answer nothing until they sample or learn."""


def answers(model, name):
    """All that the model can say without drawing a random number."""
    found = {"n_rows": model.n_rows, "n_dropped": model.n_dropped, "metadata": model.metadata}
    if any(word in name for word in WITHOUT_DRAWS):
        return found
    new = rows(5, 2)
    found["forecasts"] = model.predict(new).tolist()
    if not isinstance(model, ob.QuantileRegression):
        found["forecast_variances"] = model.predictive(new).var().tolist()
    if "lagging" not in name:
        summary = model.summary()
        found["names"] = list(map(str, summary.index))
        found["summary"] = summary[["mean", "sd"]].to_numpy().tolist()
        found["intervals"] = summary[["lower", "upper"]].to_numpy().tolist()
        found["predictors"] = model.linear_predictor(new)[["mean", "sd"]].to_numpy().tolist()
    return found


def quartiles(model, draws):
    """They suit a law of any shape, and their Monte Carlo error follows from `ess`."""
    summary = (model.sample(draws) if hasattr(model, "sample") else model).summary(level=0.5)
    return {
        "n_rows": model.n_rows,
        "names": list(map(str, summary.index)),
        "quartiles": summary[["lower", "upper"]].to_numpy().tolist(),
        "ess": summary["ess"].fillna(1).tolist() if "ess" in summary else None,
    }


def after_more_rows(model):
    more = rows(100, 3)
    return cases.row_by_row(model, more[:10]).update(more[10:])


def river_answers(estimator):
    pairs = list(cases.events(estimator, 5, 2))
    if hasattr(estimator, "score_one"):
        return [estimator.score_one(x, y) for x, y in pairs]
    found = [estimator.predict_one(x) for x, _ in pairs]
    return [[each["y"], each["w"]] if isinstance(each, dict) else each for each in found]


def after_more_events(estimator):
    for x, y in cases.events(estimator, 60, 3):
        estimator.learn_one(x, y)
    return estimator


def _write_once(path, content):
    if not path.exists():
        found = content()
        path.write_bytes(found if isinstance(found, bytes) else f"{json.dumps(found)}\n".encode())


def _write_model(path, model):
    def later():
        return quartiles(after_more_rows(ob.load(path)), REFERENCE_DRAWS)

    _write_once(path, model.to_bytes)
    _write_once(path.with_suffix(".json"), lambda: answers(ob.load(path), path.stem))
    _write_once(path.with_suffix(".later.json"), later)


def _write_paused(path, model):
    if not path.exists():
        model.sample(checkpoint=path, max_seconds=1e-9)
    _write_model(path, model)
    _write_once(path.with_suffix(".resumed.json"), lambda: quartiles(model, REFERENCE_DRAWS))


def _write_estimator(path, estimator):
    def later():
        copy = after_more_events(pickle.loads(path.read_bytes()))
        found = quartiles(cases.inner_model(copy), REFERENCE_DRAWS)
        return found | {"forecasts": river_answers(copy)}

    _write_once(path, lambda: pickle.dumps(estimator))
    _write_once(path.with_suffix(".json"), lambda: river_answers(pickle.loads(path.read_bytes())))
    _write_once(path.with_suffix(".later.json"), later)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ob.FitWarning)
    folder = FOLDER / str(VERSION)
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in cases.models():
        _write_model(folder / f"{name}.npz", model)
    for name, model in cases.paused_jobs(seed=7):
        _write_paused(folder / f"{name}.npz", model)
    for name, estimator in cases.estimators():
        _write_estimator(folder / f"{name}.pickle", estimator)
