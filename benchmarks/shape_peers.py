"""CPU seconds for each peer to fit a shape. A peer that is absent or fails gives None.

Peers see all the rows at once. Those with no group terms take them as plain factors, and those
with no smooths take unpenalised splines.
"""

from benchmarks import harness  # isort: skip

import os
import subprocess
import sys

import numpy as np

from benchmarks.harness import least_seconds, run_r
from benchmarks.released import ROOT, released_copy

QUANTILE = 0.9
_MOST_DENSE = 600  # columns, past which the dense peers take minutes
_SPLINE_COLUMNS = 10
_R_SPLINE = f"splines::bs({{}}, df={_SPLINE_COLUMNS})"


def our_model(shape):
    import onlinebayes as ob

    if shape.model == "counts":
        return ob.NegativeBinomialRegression(shape.formula(), seed=0)
    if shape.model == "quantiles":
        return ob.QuantileRegression(shape.formula(), quantiles=QUANTILE, seed=0)
    return ob.SUR([*map(shape.formula, range(shape.equations))], errors=shape.model, seed=0)


def ours(shape, rows):
    """From the data frame to `summary()`."""
    model = our_model(shape)
    step = shape.batch or len(rows)
    for start in range(0, len(rows), step):
        model.update(rows[start : start + step])
    return model.summary()


def released(case, *arguments):
    """A function of `shape_cases`, on the released commit."""
    code = f"from {case.__module__} import *; print({case.__name__}(*{arguments!r}))"
    path = os.pathsep.join([released_copy(), str(ROOT)])
    command = [sys.executable, "-P", "-W", "ignore", "-c", code]
    return float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}))


def _warm(call):
    """R code that times a call. A short one is timed again, as the first also loads R's code."""
    return f"result <- cpu({call}); if (result < 1) result <- min(result, cpu({call}))"


def glum(shape, rows):
    """With a search for κ, and no standard errors."""
    from glum import GeneralizedLinearRegressor
    from scipy import optimize, stats

    y = rows["y0"].to_numpy()

    def fit():
        x = rows[shape.slopes() + shape.factors]
        kappa = 1.0
        for _ in range(2):  # the coefficients hardly depend on κ, so two rounds settle both
            family = f"negative.binomial({1 / kappa})"
            model = GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True)
            mean = model.fit(x, y).predict(x)

            def loss(log_kappa, mean=mean):
                kappa = np.exp(log_kappa)
                return -stats.nbinom.logpmf(y, kappa, kappa / (kappa + mean)).sum()

            search = optimize.minimize_scalar(loss, bounds=(-3, 6), options={"xatol": 0.01})
            kappa = np.exp(search.x)

    return least_seconds(fit)


def gpboost(shape, rows):
    from gpboost import GPModel

    def fit():
        groups = np.column_stack([rows[name].cat.codes for name in shape.groupings])
        x = np.column_stack([np.ones(len(rows)), rows[shape.slopes()]])
        GPModel(group_data=groups, likelihood="negative_binomial").fit(rows["y0"].to_numpy(), X=x)

    return least_seconds(fit)


def linearmodels(shape, rows):
    """Normal errors, by feasible GLS."""
    from linearmodels.system import SUR

    formulas = (
        shape.formula(j, "{}", f"bs({{}}, df={_SPLINE_COLUMNS})") for j in range(shape.equations)
    )
    system = {str(j): each.replace("~", "~ 1 +") for j, each in enumerate(formulas)}
    return least_seconds(lambda: SUR.from_formula(system, rows).fit().summary)


def fenegbin(shape, rows):
    """It absorbs factors and groups. FIXEST_RSCRIPT may name another R that has it."""
    formula = shape._replace(levels=(), groups=()).formula(smooth=_R_SPLINE)
    if absorbed := shape.factors + shape.groupings:
        formula += " | " + " + ".join(absorbed)
    script = _warm(f"summary(fenegbin({formula}, data, nthreads=1))")
    return run_r(script, rows, ["fixest"], rscript=os.environ.get("FIXEST_RSCRIPT", "Rscript"))


def bam(shape, rows):
    formula = shape.formula(group="s({}, bs='re')", smooth="s({}, k=19, bs='cr')")
    script = _warm(f"summary(bam({formula}, family=nb(), data=data, discrete=TRUE))")
    return run_r(script, rows, ["mgcv"])


def rq(shape, rows):
    """With standard errors."""
    return run_r(_warm(f"summary({_rq_call(shape)}, se='nid')"), rows, ["quantreg"])


def rq_sparse(shape, rows):
    """The three fits behind `se="nid"`, on a design that is never dense, and the slopes' errors."""
    script = f"""
    fit <- function() {{
      x <- sparse.model.matrix({shape.formula(0, "{}", _R_SPLINE)}, data)
      byrow <- as(x, "RsparseMatrix")
      a <- new("matrix.csr", ra=byrow@x, ja=byrow@j + 1L, ia=byrow@p + 1L, dimension=dim(x))
      h <- bandwidth.rq({QUANTILE}, nrow(x))
      b <- sapply({QUANTILE} + c(0, -h, h), function(tau) rq.fit.sfn(a, data$y0, tau)$coef)
      density <- 2 * h / pmax(as.vector(x %*% (b[, 3] - b[, 2])), 1e-3)
      slopes <- Diagonal(ncol(x))[, 1 + seq_len({shape.columns}), drop=FALSE]
      colSums((x %*% solve(crossprod(x * sqrt(density)), slopes))^2)
    }}
    {_warm("fit()")}"""
    return run_r(script, rows, ["quantreg", "Matrix"])


def rq_forecasts(shape, rows):
    script = f"fit <- {_rq_call(shape)}; {_warm('predict(fit, data)')}"
    return run_r(script, rows, ["quantreg"])


def _rq_call(shape):
    """By the sparse method where there are many levels."""
    method = "sfn" if sum(shape.levels + shape.groups) > 50 else "fn"
    return f"rq({shape.formula(0, '{}', _R_SPLINE)}, {QUANTILE}, data, method='{method}')"


def conquer(shape, rows):
    """With its asymptotic intervals."""
    design = f"model.matrix({shape.formula(0, '{}', _R_SPLINE)}, data)[, -1, drop=FALSE]"
    script = _warm(f"conquer({design}, data$y0, {QUANTILE}, ci='asymptotic')")
    return run_r(script, rows, ["conquer"])


def peers_for(shape):
    width = shape.columns + sum(shape.levels + shape.groups) + _SPLINE_COLUMNS * shape.smooths
    dense = width * shape.equations <= _MOST_DENSE
    if shape.model == "quantiles":
        return [rq] + [conquer] * dense
    if shape.model != "counts":
        return [linearmodels] * dense
    found = [fenegbin] + [bam] * (dense and shape.smooths > 0)
    if not shape.smooths and not shape.groups:
        found.append(glum)
    if not shape.smooths and not shape.levels and shape.groups:
        found.append(gpboost)
    return found


def seconds(peer, shape, rows):
    try:
        return peer(shape, rows)
    except ImportError:
        return harness.skip(peer.__name__)
    except RuntimeError as error:
        print(f"{peer.__name__} failed on {shape}: {str(error)[-200:]}", file=sys.stderr)
        return None
