"""The count model's speed and memory, from a data frame to `summary()`, beside its peers."""

from benchmarks import harness  # isort: skip

import json
import os
import subprocess
import sys
import tempfile
import warnings

import pandas as pd

from benchmarks.harness import DATA, Result, run_r, timed
from tests.reference.count_streams import PAPER, grouped, paper_design, streamed

CLAIMS = "claims ~ veh_value + veh_age + gender + area + C(age_cat) + offset(log(exposure))"
GROUPS = "y ~ x + (1 | g)"
PRELUDE = """
import json, time, warnings
import numba, pandas
warnings.simplefilter("ignore")
imported = time.perf_counter()
from tests.reference.count_streams import *
"""


def ours(formula, rows, size=None, repeats=5):
    return timed(lambda: streamed(formula, rows, size or len(rows)).summary(), repeats)[0]


def theirs(call, rows, package, repeats=1):
    script = f"result <- median(replicate({repeats}, cpu(summary({call}))))"
    return run_r(script, rows, [package])


def in_new_process(code, **environment):
    """The value of `result` after the code."""
    command = [sys.executable, "-c", f"{PRELUDE}{code}\nprint(json.dumps(result))"]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def additive():
    small, large = paper_design(500), paper_design(1_000_000)
    smooths = "y ~ s(x1, k=19, bs='cr') + s(x2, k=19, bs='cr'), family=nb(), data=data"
    peer = theirs(f"gam({smooths}, method='REML')", small, "mgcv", 9)
    yield Result("n = 500", ours(PAPER, small, repeats=21), peer, 3, "gam")
    peer = theirs(f"bam({smooths}, discrete=TRUE)", large, "mgcv")
    yield Result("n = 1e6, all at once", ours(PAPER, large), peer, 50, "bam")
    yield Result("n = 1e6, in batches of 10,000", ours(PAPER, large, 10_000), peer, 50, "bam")


def claims():
    import statsmodels.formula.api as smf

    if not (DATA / "car_claims.csv").exists():
        return harness.skip("../shared/data/car_claims.csv")
    rows = pd.read_csv(DATA / "car_claims.csv")
    for name, formula in {"": CLAIMS, " and body type": CLAIMS + " + veh_body"}.items():
        seconds, plain = ours(formula, rows), formula.replace(" + offset(log(exposure))", "")
        peer = theirs(f"glm.nb({formula.replace('C(', 'factor(')}, data=data)", rows, "MASS")
        yield Result(f"Car claims{name}", seconds, peer, 10, "glm.nb")

        def fit(plain=plain):
            warnings.simplefilter("ignore")  # it does not converge on these data
            return smf.negativebinomial(plain, rows, exposure=rows.exposure).fit(disp=0).summary()

        yield Result(f"Car claims{name}", seconds, timed(fit, 3)[0], 10, "statsmodels")


def mixed():
    rows, _ = grouped(5000, 40, 2)
    peer = theirs(f"glmmTMB({GROUPS}, family=nbinom2, data=data)", rows, "glmmTMB")
    yield Result("200,000 rows, 5,000 groups", ours(GROUPS, rows), peer, 30, "glmmTMB")


def growth():
    peak = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1024"
    for label, formula, batch, sizes in [
        ("Two smooths", PAPER, "paper_design(10_000, seed)", (100, 1000)),
        ("100,000 groups", GROUPS, "some_groups(100_000, 10_000, seed)", (250, 1000, 2000)),
    ]:
        for count in sizes:
            seconds, memory, file = in_new_process(f"""
streamed(PAPER, paper_design(9000), 100)
model, seconds = ob.NegativeBinomialRegression({formula!r}), 0
for seed in range({count}):
    batch = {batch}
    start = time.process_time()
    model.update(batch)
    seconds += time.process_time() - start
model.summary()
result = seconds, {peak}, len(model.to_bytes()) / 1e6""")
            case = f"{label}, {count * 10_000:,} rows"
            yield Result(f"{case}: updates", seconds)
            yield Result(f"{case}: peak memory", memory, unit="MB")
            yield Result(f"{case}: file", file, unit="MB")


def first_call():
    code = "streamed(PAPER, paper_design(500), 500).summary()\n"
    code += "result = time.perf_counter() - imported"
    with tempfile.TemporaryDirectory() as cache:
        for case in ("First summary ever (20 s allowed)", "In a later process (1.5 s allowed)"):
            yield Result(case, in_new_process(code, NUMBA_CACHE_DIR=cache))


def two_cores():
    code = """
rows, times = paper_design({n}), []
for _ in range(6):
    start = time.perf_counter()
    streamed(PAPER, rows, len(rows))
    times.append(time.perf_counter() - start)
result = sorted(times)[2]"""
    for n in (1_000_000, 4_000_000, 10_000_000):
        one, two = (in_new_process(code.format(n=n), NUMBA_NUM_THREADS=k) for k in "12")
        yield Result(f"{n:,} rows on two cores, wall clock", two, one, 1.6, "one core")


def main(*names):
    warnings.simplefilter("ignore")
    streamed(GROUPS, grouped(100, 100, 2)[0], 100).summary()
    for part in additive, claims, mixed, growth, first_call, two_cores:
        if not names or part.__name__ in names:
            harness.report(f"Counts: {part.__name__.replace('_', ' ')}", part())


if __name__ == "__main__":
    main(*sys.argv[1:])
