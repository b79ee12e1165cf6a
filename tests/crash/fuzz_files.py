"""Load edited files and use their models, until something worse than an error of ours happens.

Run it as `python -m tests.crash.fuzz_files FIRST_SEED TRIALS FILE...`, best with bounds checked
(NUMBA_BOUNDSCHECK=1, and a NUMBA_CACHE_DIR of its own). It prints each edit before it is tried, so
the last line names the one that killed the process.
"""

import contextlib
import faulthandler
import random
import sys
import warnings
from pathlib import Path

import onlinebayes as ob
from tests.contract.saved_cases import rows
from tests.crash.edits import edited

MOST_SECONDS = 60
NEW_ROWS = rows(5, 2)
ONE_ROW = NEW_ROWS.to_dict("records")[0]
UNSEEN = NEW_ROWS.assign(g="new", site="new", shop=1000, item="new")
MORE_ROWS = rows(120, 3)


def use(model):
    """Every path from the saved state to a kernel: forecasts, tables, rows, sweeps and a save."""
    if isinstance(model, ob.Posterior):
        return use_posterior(model)
    for batch in (ONE_ROW, MORE_ROWS, None):
        if hasattr(model, "sample") and model.n_rows:
            model.sample(260 if batch is ONE_ROW else 2, threads=1, max_seconds=0.05)
            model.sample(2, threads=1)
        forecast(model)
        if batch is not MORE_ROWS:
            model.summary()
        if batch is not None:
            model.update(batch)
    model.to_bytes()


def use_posterior(posterior):
    forecast(posterior)
    posterior.summary()
    posterior.draws()
    posterior.linear_predictor(UNSEEN)
    posterior.to_bytes()


def forecast(source):
    for batch in (ONE_ROW, NEW_ROWS, UNSEEN):
        source.predict(batch)
    with contextlib.suppress(ob.OptionError):  # quantiles have no law
        law = source.predictive(NEW_ROWS)
        law.mean()
        law.rvs(3)


def outcome(data):
    try:
        model = ob.from_bytes(data)
    except ob.CheckpointError:
        return "refused"
    try:
        use(model)
    except ob.Error:
        return "refused later"
    return "worked"


def trials(path, first_seed, count):
    """Every fourth edit is of the model's posterior, saved on its own."""
    model = ob.load(path)
    whole = model.to_bytes()
    if hasattr(model, "sample") and model.n_rows:
        model.sample(20)
    alone = model.posterior().to_bytes() if model.n_rows else whole
    for seed in range(first_seed, first_seed + count):
        data = whole if seed % 4 else alone
        changed, how = edited(data, random.Random(f"{path.stem} {seed}"))
        yield changed, f"{path.stem} {seed} {how}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    faulthandler.enable()
    for path in map(Path, sys.argv[3:]):
        use(ob.load(path))  # which compiles the kernels, off the clock
        for data, description in trials(path, int(sys.argv[1]), int(sys.argv[2])):
            print(description, end=" -> ", flush=True)
            faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
            print(outcome(data))
            faulthandler.cancel_dump_traceback_later()
