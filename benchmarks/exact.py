"""Speed of the exact count sampler and of the predictive law: python -m benchmarks.exact"""

from benchmarks.harness import Result, report, run_pymc, timed  # isort: skip

import warnings

import numpy as np
import pandas as pd
from scipy import stats

import onlinebayes as ob
from examples.count_paper_table import FORMULA, simulate
from onlinebayes.families.counts.law import NegativeBinomialLaw
from onlinebayes.posterior.diagnostics import diagnose

DRAWS = 1000
NUTS = """
import nutpie, pymc as pm
design, fixed = data.drop(columns="y").to_numpy(), len(args["centre"])
with pm.Model() as model:
    beta = pm.Normal("beta", args["centre"], args["width"], shape=fixed)
    sds = pm.HalfCauchy("sds", 1, shape=len(args["blocks"]))
    eta = design[:, :fixed] @ beta
    for j, (start, stop) in enumerate(args["blocks"]):
        u = pm.Normal(f"u{j}", 0, sds[j] if args["centred"] else 1, shape=stop - start)
        eta += design[:, start:stop] @ (u if args["centred"] else sds[j] * u)
    kappa = pm.Deterministic("kappa", pm.HalfCauchy("spread", 1) ** -2)
    pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=kappa, observed=data["y"].to_numpy())
compiled = nutpie.compile_pymc_model(model)
start = time.process_time()
trace = nutpie.sample(compiled, draws=args["draws"], chains=4, cores=1, seed=1, progress_bar=False)
seconds, found = time.process_time() - start, trace.posterior
parts = [found["beta"].values @ np.array(args["report"]).T, found["kappa"].values[..., None]]
result = {"seconds": seconds, "draws": np.concatenate([*parts, found["sds"].values], axis=2)}
"""


def nuts(model, rows, draws, centred):
    """The same model in PyMC: its CPU seconds after compiling, and draws as in `summary()`."""
    data, sampler = model.engine.present()
    basis, problem = data.bases[0], sampler.target
    table = pd.DataFrame(basis.matrix(data.rows)).assign(y=rows["y"])
    precision = problem.fixed_precision[0, 0]
    found = run_pymc(
        NUTS,
        table,
        centre=(problem.fixed_linear / precision).tolist(),
        width=precision**-0.5,
        blocks=[[block.start, block.stop] for block in basis.blocks],
        report=basis.report.tolist(),
        draws=draws,
        centred=centred,
    )
    return found and (found["seconds"], np.array(found["draws"]))


def rate(rows, draws, **options):
    """The least effective draws of any parameter, a CPU second, warm-up included."""
    ob.NegativeBinomialMCMC(FORMULA, chains=1, **options).update(rows[:20]).sample(4).summary()
    model = ob.NegativeBinomialMCMC(FORMULA, seed=1, **options)
    seconds, _ = timed(lambda: model.update(rows).sample(draws, threads=1))
    return model.summary()["ess"].min() / seconds, model


def samplers():
    for name, mean in (("the paper's", None), ("100", 100.0), ("0.05", 0.05)):
        rows = simulate(np.random.default_rng(0), mean_count=mean)
        ours, model = rate(rows, DRAWS)
        found = nuts(model, rows, DRAWS, centred=mean != 0.05)  # the form that suits NUTS
        theirs = found and diagnose(found[1]).ess.min() / found[0]
        yield Result(f"Mean count {name}", ours, theirs, 2, "PyMC, nutpie", "ESS/s")
        gibbs, _ = rate(rows, 250, method="polya-gamma")
        yield Result(f"Mean count {name}", ours, gibbs, None, 'method="polya-gamma"', "ESS/s")


def _interval(means, variances, atoms):
    return NegativeBinomialLaw(means, variances, *atoms, None, stream=None).interval(0.9)


def laws(rows=10**6):
    rng, z = np.random.default_rng(0), np.linspace(-4, 4, 48)
    atoms = 4 * np.exp(0.02 * z), stats.norm.pdf(z) / stats.norm.pdf(z).sum()
    for mean, variance in ((0.1, 1e-3), (4, 1e-3), (4, 0.5), (1e5, 1e-3)):
        m, v = np.log(mean) + 0.7 * rng.standard_normal(rows), rng.exponential(variance, rows)
        _interval(m[:5000], v[:5000] / 100, atoms)
        ours, _ = timed(lambda m=m, v=v: _interval(m, v, atoms))
        theirs, _ = timed(lambda m=m: stats.nbinom.interval(0.9, 4, 4 / (4 + np.exp(m))))
        yield Result(f"1e6 rows, mean {mean:g}, variance {variance:g}", ours, theirs, 2, "SciPy")
    one = np.array([1.4]), np.array([0.01])
    ours, _ = timed(lambda: [_interval(*one, atoms) for _ in range(1000)])
    theirs, _ = timed(lambda: [stats.nbinom.interval(0.9, 4, 0.5) for _ in range(1000)])
    yield Result("One row", 1e3 * ours, 1e3 * theirs, 2, "SciPy", "µs")


def main():
    warnings.simplefilter("ignore", ob.FitWarning)
    report("Predictive intervals, against plug-in ones", laws())
    report("The exact sampler on the paper's design", samplers())


if __name__ == "__main__":
    main()
