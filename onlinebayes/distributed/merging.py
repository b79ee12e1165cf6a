"""One model from several that saw different rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from onlinebayes.design import union
from onlinebayes.design.encoder import Vocabulary
from onlinebayes.engines.engine import Engine
from onlinebayes.engines.merger import Merger, Shard, united_layouts
from onlinebayes.engines.metadata import as_json
from onlinebayes.engines.screening.screen import Screen
from onlinebayes.errors import OptionError
from onlinebayes.numerics.threads import one_blas_thread

_MAY_DIFFER = (
    "seed",
    "missing",
    "screen",
    "chains",
    "refresh",
)  # none changes what sums mean


class Learned(NamedTuple):
    """An engine at one moment. With no rows, it has no shard."""

    vocabulary: Vocabulary
    shard: Shard | None
    journal: Any
    n_dropped: int
    n_unexposed: int
    metadata: dict[str, Any]
    screen: Screen
    n_taken: int
    row_offset: int

    @staticmethod
    def by(engine: Engine) -> "Learned":
        with engine.lock, one_blas_thread():
            merger = engine.merger()
            kept = None if engine.state is None else merger.shard(), merger.journal(engine.state)
            vocabulary = engine.encoder.vocabulary()
            metadata = as_json(engine.metadata)
            left_out = engine.n_dropped, engine.n_unexposed
            counts = engine.n_taken, engine.row_offset
            screen = engine.screen_to_merge()
            return Learned(vocabulary, *kept, *left_out, metadata, screen, *counts)


def merge(models: Iterable[Any]) -> Any:
    """A new model that has seen the rows of all these, which are left as they are.

    Args:
        models: Count models, quantiles with `max_rows`, or SUR with normal errors, with one formula
            and the same options. Their levels and groups may differ. A smooth needs the same
            knots in each, which `range=` ensures.

    >>> parts = [rows for _, rows in patients.groupby("clinic")]
    >>> shards = [ob.NegativeBinomialRegression("visits ~ age").update(rows) for rows in parts]
    >>> ob.merge(shards).n_rows == len(patients)
    True
    """
    if not isinstance(models, Iterable) or not (models := list(models)):
        raise OptionError("merge takes a list of one or more models.")
    mergers = [merger_of(each) for each in models]
    merged = models[0].blank(**_united_options(mergers))
    engine = merged.engine
    learned = [Learned.by(each.engine) for each in models]
    if named := {f"model {place}": each for place, each in enumerate(learned) if each.shard}:
        with one_blas_thread():
            _fill(engine, named)
    engine.n_dropped = sum(each.n_dropped for each in learned)
    engine.n_unexposed = sum(each.n_unexposed for each in learned)
    engine.row_offset = sum(each.row_offset for each in learned)
    engine.metadata = _undisputed([each.metadata for each in learned])
    if named:
        screens, sizes = zip(*((each.screen, each.n_taken) for each in named.values()), strict=True)
        engine.screen = Screen.united(screens, sizes)
        engine.settle_parts()
    return merged


def merger_of(model: Any) -> Merger:
    """Refuse a model whose rows cannot be summed in any order, and say what to do instead."""
    if not isinstance(getattr(model, "engine", None), Engine):
        raise OptionError(
            f"This takes onlinebayes models, not {type(model).__name__}. Open a file with ob.load; "
            "a river estimator has its model in .model."
        )
    return model.engine.merger()


def _united_options(mergers: Sequence[Merger]) -> dict[str, Any]:
    """Those that differ from the first model's. Any other difference is refused."""
    engines = [each.engine for each in mergers]
    first = engines[0].recipe
    united = mergers[0].united_options([each.recipe.options for each in engines])
    for place, engine in enumerate(engines):
        if _spelling(engine) != _spelling(engines[0]):
            raise OptionError(
                f"merge needs one formula, but model 0 has {first.formula!r:.300} and model "
                f"{place} has {engine.recipe.formula!r:.300}."
            )
        for name, value in engine.recipe.options.items():
            if value != first.options[name] and name not in (*_MAY_DIFFER, *united):
                raise OptionError(
                    f"merge needs the same options, but model 0 has "
                    f"{name}={first.options[name]!r:.200} and model {place} has "
                    f"{name}={value!r:.200}."
                )
    return united


def _spelling(engine: Engine) -> tuple[Any, ...]:
    texts = ("".join(each.text.split()) for each in engine.encoder.formulas)
    return list(engine.labels), *texts


def _fill(engine: Engine, named: Mapping[str, Learned]) -> None:
    vocabularies = [(name, each.vocabulary) for name, each in named.items()]
    vocabulary, codes = union.unite_vocabularies(vocabularies)
    union.warn_of_twins(vocabulary, vocabularies[0][1])
    engine.encoder.restore(vocabulary)
    shards = [each.shard for each in named.values() if each.shard]
    layouts = united_layouts(engine.encoder, [each.layouts for each in shards], codes)
    merger = engine.merger()
    merger.check_limits(layouts)
    journals = [each.journal for each in named.values()]
    engine.state = merger.with_journals(merger.merged(layouts, shards, codes), journals, codes)


def _undisputed(metadata: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    entries = [entry for each in metadata for entry in each.items()]
    latest = dict(entries)
    disputed = {key for key, value in entries if value != latest[key]}
    return {key: value for key, value in latest.items() if key not in disputed}
