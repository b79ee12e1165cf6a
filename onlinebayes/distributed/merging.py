"""One model from several that saw different rows."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import union
from onlinebayes.design.encoder import Encoder, Vocabulary
from onlinebayes.design.layout import Layout
from onlinebayes.design.union import Codes
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.rows import HeldRows
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.streaming import shards as count_shards
from onlinebayes.engines.streaming.memory import check_groups
from onlinebayes.engines.sur import shards as sur_shards
from onlinebayes.errors import OptionError
from onlinebayes.models import options as check
from onlinebayes.models.base import Model
from onlinebayes.models.negbin import NegativeBinomialRegression
from onlinebayes.models.sur import SUR
from onlinebayes.numerics.threads import one_blas_thread

_MAY_DIFFER = "seed", "missing", "chains", "refresh"  # these leave the statistics' meaning alone


class Learned(NamedTuple):
    """A model at one moment. `kept` is a count `Memory`, a SUR's `Stream`, or None with no rows."""

    vocabulary: Vocabulary
    layouts: tuple[Layout, ...]
    kept: Any
    n_dropped: int
    metadata: dict[str, Any]

    @staticmethod
    def by(model: Any) -> "Learned":
        kept: Any = None
        layouts: tuple[Layout, ...] = ()
        with model._lock:
            state = model._state
            if state is not None and isinstance(model, SUR):
                kept = model._keeper.settled(state.stream)
                layouts = kept.layouts
            elif state is not None:
                kept = count_shards.flushed(model._spec, state)
                layouts = (kept.layout,)
            metadata = check.as_json(model.metadata)
            return Learned(model._encoder.vocabulary(), layouts, kept, model.n_dropped, metadata)


def merge(models: Iterable[Any]) -> Any:
    """A new model that has seen the rows of all these, which are left as they are.

    They are count models, or SUR with normal errors, with one formula and the same options. Their
    levels and groups may differ. A smooth needs the same knots in each, which `range=` ensures.
    """
    if not isinstance(models, Iterable) or not (models := list(models)):
        raise OptionError("merge takes a list of one or more models.")
    for each in models:
        require_statistics(each)
    merged = blank(models[0], **_common_options(models))
    with one_blas_thread():
        learned = [Learned.by(each) for each in models]
        if named := {f"model {k}": each for k, each in enumerate(learned) if each.kept is not None}:
            _fill(merged, named)
    merged.n_dropped = sum(each.n_dropped for each in learned)
    entries = [entry for each in learned for entry in each.metadata.items()]
    latest = dict(entries)
    disputed = {key for key, value in entries if value != latest[key]}
    merged.metadata = {key: value for key, value in latest.items() if key not in disputed}
    return merged


def require_statistics(model: Any) -> None:
    """Refuse a model whose rows cannot be summed in any order, and say what to do instead."""
    if not isinstance(model, Model):
        raise OptionError(
            f"This takes onlinebayes models, not {type(model).__name__}. Open a file with ob.load; "
            "a river estimator has its model in .model."
        )
    if any(each.drifts for each in model._encoder.formulas):
        raise OptionError(
            "drift() follows the rows in order, so it cannot be fitted in parts. Update one model "
            "with each part in turn, or use time= and half_life= instead."
        )
    sums = isinstance(model, SUR) and model.errors == "normal" and model._options["window"] is None
    if not (sums or isinstance(model, NegativeBinomialRegression)):
        raise OptionError(
            f"This {type(model).__name__} keeps its rows, so it has no statistics to combine. "
            "Instead, update one model with every part or with a random sample, or run one model "
            'for each key. NegativeBinomialRegression and SUR(errors="normal") with no window '
            "can be fitted in parts."
        )


def blank(model: Model, **options: Any) -> Any:
    """A model like this one, with no rows."""
    kind: Any = SUR if isinstance(model, SUR) else NegativeBinomialRegression
    fresh = kind(model.formula, **(model._options | options))
    fresh._seed = model._seed
    return fresh


def _common_options(models: Sequence[Any]) -> dict[str, Any]:
    """The first model's, except that lists of kappa's atoms are united."""
    options = dict(models[0]._options)
    atoms = [each._options.get("kappa") or [] for each in models]
    unites_atoms = min(map(len, atoms)) > 1
    for place, model in enumerate(models):
        if _spelling(model) != _spelling(models[0]):
            raise OptionError(
                f"merge needs one formula, but model 0 has {models[0].formula!r:.300} and model "
                f"{place} has {model.formula!r:.300}."
            )
        for name, value in model._options.items():
            if value != options[name] and name not in _MAY_DIFFER + ("kappa",) * unites_atoms:
                raise OptionError(
                    f"merge needs the same options, but model 0 has {name}={options[name]!r:.200} "
                    f"and model {place} has {name}={value!r:.200}."
                )
    return options | {"kappa": sorted(set().union(*atoms))} if unites_atoms else options


def _spelling(model: Model) -> tuple[Any, ...]:
    texts = ("".join(each.text.split()) for each in model._encoder.formulas)
    return getattr(model, "equations", None), *texts


def _fill(merged: Any, named: dict[str, Learned]) -> None:
    learned = list(named.values())
    vocabulary, codes = union.unite_vocabularies([(k, v.vocabulary) for k, v in named.items()])
    union.warn_of_twins(vocabulary, learned[0].vocabulary)
    merged._encoder.restore(vocabulary)
    layouts = united_layouts(merged._encoder, [each.layouts for each in learned], codes)
    kept = [each.kept for each in learned]
    if isinstance(merged, SUR):
        stream = join_streams(layouts, kept, codes)
        stream = merged._keeper.absorb(stream, stream.rows.values[:0])  # sums the rows that waited
        merged._state = ChainState(stream.rows.seen, stream, None, {})
    else:
        check_groups(layouts[0])
        merged._state = count_shards.merge(merged._spec, layouts[0], kept, codes)


def united_layouts(
    encoder: Encoder, shards: Sequence[Sequence[Layout]], codes: Sequence[Codes]
) -> tuple[Layout, ...]:
    """One for each formula, from each shard's own."""
    return tuple(
        union.unite_layouts(own, codes, union.common_curves(own, [a.text for a in formula.axes]))
        for formula, own in zip(encoder.formulas, zip(*shards, strict=True), strict=True)
    )


def join_streams(
    layouts: tuple[Layout, ...], streams: Sequence[Stream], codes: Sequence[Codes]
) -> Stream:
    """What normal SUR keeps of these streams, one after another."""
    pairs = list(zip(streams, codes, strict=True))
    sums = [(each.statistics, own) for each, own in pairs if each.statistics is not None]
    starts = np.cumsum([0, *(each.rows.seen for each in streams)]).tolist()
    hashes = streams[0].rows.dropped_hashes.copy()
    for (each, own), start in zip(pairs[1:], starts[1:], strict=False):
        hashes[start.bit_length() :][:1] += _fingerprint(each.rows, own, start)
    rows = HeldRows.empty(len(layouts[0].origin))._replace(
        head=np.concatenate([union.recoded(each.rows.values, own) for each, own in pairs]),
        seen=starts[-1],
        early_positions=np.concatenate(
            [each.rows.positions + start for each, start in zip(streams, starts, strict=False)]
        ),
        dropped_hashes=hashes,
        dropped_until=starts[-1],
    )
    return Stream(rows, layouts, sur_shards.merge(layouts, sums) if sums else None)


def _fingerprint(rows: HeldRows, codes: Codes, start: int) -> np.uint64:
    """Stands for a later shard's rows in the hash by which a checkpoint knows its data."""
    digest = hashlib.sha256(np.uint64(start).tobytes() + rows.dropped_hashes.tobytes())
    for each in codes.values():
        digest.update(each.tobytes())
    return np.frombuffer(digest.digest(), np.uint64)[0]
