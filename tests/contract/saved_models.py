"""Write a saved file of each kind of model that this format version lacks one for.

Run it as `python -m tests.contract.saved_models`. Files that exist are never replaced.
"""

import json
import warnings
from pathlib import Path

import pandas as pd

import onlinebayes as ob
from onlinebayes.checkpoint.format import VERSION
from tests.contract.cases import CASES, table

FOLDER = Path(__file__).parent / "saved"


def rows(n, seed=0):
    hours = pd.Timestamp("2024-01-01") + pd.to_timedelta(range(seed * 3000, seed * 3000 + n), "h")
    return table(n, seed).assign(ts=hours)


def models():
    """Each with some state of every kind: frozen sites, waiting rows, draws."""
    for case in CASES:
        if case.chain and case.name.endswith(("rich", "sur-t")):
            yield case.name, case.new(chains=2).update(rows(80)).sample(40)
    for name, terms, n in [
        ("counts", "g + s(z, k=5) + (1 + x | site)", 2700),
        ("counts-drift", "x + drift() + drift(by=g, half_life='6h')", 300),
    ]:
        model = ob.NegativeBinomialRegression(
            f"count ~ {terms}", time="ts", half_life="900d", prior={"kappa": ob.LogNormal(1, 2)}
        )
        yield name, model.update(rows(n)).update(rows(3, 1))


def answers(model):
    with warnings.catch_warnings(action="ignore", category=ob.FitWarning):
        summary, forecasts = model.summary()[["mean", "sd"]], model.predict(rows(5, 2))
    return {
        "n_rows": model.n_rows,
        "names": list(map(str, summary.index)),
        "summary": summary.to_numpy().tolist(),
        "forecasts": forecasts.tolist(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", ob.FitWarning)
    folder = FOLDER / str(VERSION)
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in models():
        if not (path := folder / f"{name}.npz").exists():
            model.save(path)
            path.with_suffix(".json").write_text(json.dumps(answers(model)) + "\n")
