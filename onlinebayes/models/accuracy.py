"""Score a variational count model against the exact posterior."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from onlinebayes.engines.chains.driver import Request
from onlinebayes.engines.chains.engine import ChainEngine
from onlinebayes.errors import OptionError, warn
from onlinebayes.models import options as check
from onlinebayes.models.negbin import NegativeBinomialRegression
from onlinebayes.models.negbin_mcmc import NegativeBinomialMCMC
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import accuracy as scoring

if TYPE_CHECKING:
    import pandas as pd

_LAW_OPTIONS = "variance", "zero_inflation", "hurdle", "censored"
_MOST_DRAWS_PER_ESS = 10  # chains that mix more slowly are not worth waiting for
_JOINT_DRAWS = 200_000  # of the approximation, so that their own noise costs no points
_NOISE = 70  # a perfect fit loses this many points over the root of the effective draws


def accuracy(
    model: NegativeBinomialRegression,
    exact: Any,
    *,
    at: Any = None,
    term: str | None = None,
    ess: int = 10_000,
) -> "pd.DataFrame":
    """Each parameter's accuracy score: 100 (1 − ½∫|q − p|), for the model's q and the exact p.

    Beside each score stand the error in the mean, in exact sds (`shift`), the ratio of the sds,
    and the effective draws that it rests on.

    Args:
        model: The variational fit.
        exact: The rows that it has seen, or a `NegativeBinomialMCMC` that has seen them.
        at: A batch, for the scores of the linear predictor at its rows.
        term: With `at`, one term of the linear predictor.
        ess: The exact model is sampled on until it has so many effective draws.

    >>> model = ob.NegativeBinomialRegression("visits ~ age", seed=0).update(patients)
    >>> bool(ob.accuracy(model, patients).loc["age", "accuracy"] > 97)
    True
    """
    import pandas as pd

    if term is not None and at is None:
        raise OptionError("term= needs at=, the rows at which to score that term.")
    wanted = check.whole("ess", ess, 1)
    engine = _exact_model(model, exact).engine
    with model.engine.lock, engine.lock, one_blas_thread():
        table = model.summary() if at is None else model.linear_predictor(at, term)
        _sample_enough(engine, wanted)
        truth = engine.posterior_as_drawn()
        if at is None:
            fit = model.engine.approximation()
            cdfs = scoring.parameter_cdfs(replace(fit.law, joint=fit.joint_draws(_JOINT_DRAWS)))
            if set(table.index) != set(truth.keys):
                raise OptionError("The two models have not seen the same levels.")
            table = table[table.index.isin(cdfs)]
            places = truth.index().get_indexer(table.index)
            blocks: Any = [truth.law.draws(truth.seed)[..., places]]
            laws = [cdfs[name] for name in table.index]
        else:
            blocks = scoring.predictor_draws(truth, at, term)
            laws = list(map(scoring.normal_cdf, table["mean"], table["sd"]))
        found = scoring.scores(blocks, laws, table["mean"].to_numpy(), table["sd"].to_numpy())
    return pd.DataFrame(found, table.index, scoring.COLUMNS)


def _exact_model(model: Any, exact: Any) -> NegativeBinomialMCMC:
    if not isinstance(model, NegativeBinomialRegression):
        raise OptionError("The first argument of accuracy() is a NegativeBinomialRegression.")
    options = model.engine.recipe.options
    if options["weights"] or options["half_life"] or model.engine.encoder.formulas[0].drifts:
        raise OptionError(
            "The exact model has no weights, half_life or drift(). Score a model without them."
        )
    atoms = options["kappa"] or []
    law = {name: options[name] for name in _LAW_OPTIONS}
    has_list = isinstance(atoms, list) and len(atoms) > 1
    if not isinstance(exact, NegativeBinomialMCMC):
        shared = {
            "prior": model.engine.prior,
            "seed": model.engine.seed,
            "missing": options["missing"],
            "kappa": None if has_list else atoms or None,  # several stand for a smooth law
        }
        exact = NegativeBinomialMCMC(model.formula, **shared, **law).update(exact)
    if "".join(model.formula.split()) != "".join(exact.formula.split()):
        raise OptionError(f"The formulas differ: {model.formula!r} and {exact.formula!r}.")
    for name, ours in law.items():
        if "".join(str(ours).split()) != "".join(str(exact.engine.recipe.options[name]).split()):
            raise OptionError(f"The models differ in {name}=. Give both the same.")
    if model.n_rows != exact.n_rows:
        raise OptionError(
            f"The model has seen {model.n_rows:,} rows and the exact one {exact.n_rows:,}. "
            "Give both the same rows, in the same order."
        )
    if model.engine.prior != exact.engine.prior or exact.engine.options.window:
        warn("The models differ in prior= or window=, so the scores measure that difference too.")
    exact_atoms = exact.engine.recipe.options["kappa"] or []
    on_its_prior = has_list and not exact_atoms and "kappa" in exact.engine.prior
    if atoms != exact_atoms and not on_its_prior:
        warn(
            "The models differ in kappa=, so the scores measure that difference too. Give both "
            "the same kappa=, or beside a list of atoms the same prior= for it."
        )
    return exact


def _sample_enough(engine: ChainEngine, ess: int) -> None:
    if not engine.converged():
        engine.sample(Request())
    engine.sample_on(engine.diagnostics, ess, _MOST_DRAWS_PER_ESS * ess // engine.options.chains)
    if (least := engine.diagnostics().ess.min()) < ess:
        warn(
            f"The scores rest on as few as {least:,.0f} effective draws, so noise may lower them "
            f"by {_NOISE / least**0.5:.1f} points. Sample the exact model for longer."
        )
