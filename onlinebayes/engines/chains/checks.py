"""Whether a file's rows, run and draws are ones that a chain model could have reached.

Each sampler's own `checks.py` has the rest: its state, and what its draws hold.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.checks import check_gram, check_layout, check_rows, check_vocabulary
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.sampled_tiering import has_tiers, same_tiers
from onlinebayes.engines.chains.digest import Digest
from onlinebayes.engines.chains.draws import DrawBlock, Draws
from onlinebayes.engines.chains.driver import HIGHEST_CAP
from onlinebayes.engines.chains.ensemble import Ensemble, Snapshot
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.rows import HeldRows
from onlinebayes.engines.chains.run import Run
from onlinebayes.engines.chains.stream import Keeper
from onlinebayes.numerics.arrays import Ints
from onlinebayes.numerics.checks import expect, expect_finite

_LONGEST_WARM_UP = 10_000  # sweeps: many times what any sampler plans

CheckSampler = Callable[[Ensemble, list[Basis]], None]


def check_state(
    state: ChainState, keeper: Keeper, chains: int, eliminate: bool, check_sampler: CheckSampler
) -> None:
    """`keeper` has the model's window, and `eliminate` is as for `Layout.start`."""
    stream = state.stream
    encoder = keeper.encoder
    check_layouts(stream.layouts, encoder, eliminate)
    expect(all(layout.n_seen == state.n_rows > 0 for layout in stream.layouts), "counts of rows")
    expect(not has_tiers(stream.layouts) or (keeper.tiering and not stream.statistics), "tiers")
    expect(stream.rows.seen == state.n_rows, "counts of rows")
    expect(stream.latest < math.inf, "times")
    _check_held(stream.rows, encoder, stream.layouts)
    expect(stream.statistics is None or keeper.accumulate, "cross-products")
    expect(stream.frozen is None or keeper.thins, "frozen rows")
    if stream.statistics is None:
        expect(stream.rows.held >= (1 if keeper.drops_rows else state.n_rows), "counts of rows")
    if state.current:
        expect(keeper.settled(stream).rows.held == stream.rows.held, "rows in the window")
    if state.ensemble is not None:
        bases = _check_snapshot(state.ensemble.snapshot, state, encoder, eliminate)
        _check_run(state.ensemble.run, chains)
        if state.ensemble.refreshed is not None:
            _check_block(state.ensemble.refreshed, 1)
        check_sampler(state.ensemble, bases)


def check_layouts(layouts: Sequence[Layout], encoder: Encoder, eliminate: bool) -> None:
    expect(len(layouts) == len(encoder.formulas), "equations")
    for equation, layout in enumerate(layouts):
        check_layout(layout, encoder, equation, eliminate)


def blocks_of(ensemble: Ensemble) -> list[DrawBlock]:
    return [*ensemble.run.draws.blocks, *([ensemble.refreshed] if ensemble.refreshed else [])]


def _check_held(rows: HeldRows, encoder: Encoder, layouts: Sequence[Layout]) -> None:
    expect(rows.filled <= len(rows.buffer), "counts of rows")
    expect(len(rows.early_positions) <= rows.held <= rows.seen, "counts of rows")
    expect(rows.dropped_until <= rows.seen, "counts of rows")
    _check_positions(rows.early_positions, rows.seen - rows.held + len(rows.early_positions))
    expect(all(np.array_equal(each.high, layouts[0].high) for each in layouts), "layouts' ranges")
    check_rows(rows.values, encoder, layouts[0])
    expect(rows.level_ids.keys() <= encoder.levels.keys(), "levels' ids")
    expect(all(len(ids) > layouts[0].high[s] for s, ids in rows.level_ids.items()), "levels' ids")


def _check_positions(positions: Ints, n_rows: int) -> None:
    in_range = not len(positions) or (positions[0] >= 0 and positions[-1] < n_rows)
    expect(in_range and (positions[1:] > positions[:-1]).all(), "rows' positions")


def _check_snapshot(
    snapshot: Snapshot, state: ChainState, encoder: Encoder, eliminate: bool
) -> list[Basis]:
    """It is an earlier moment of the stream. Its bases are kept for the first forecast."""
    then = snapshot.encoder(encoder)
    check_vocabulary(then)
    check_layouts(snapshot.layouts, then, eliminate)
    expect(then.slots == encoder.slots[: then.width], "chains' variables")
    expect(0 < snapshot.n_rows <= state.n_rows and snapshot.latest <= state.stream.latest, "times")
    for earlier, layout, gram in zip(
        snapshot.layouts, state.stream.layouts, snapshot.grams, strict=True
    ):
        expect(earlier.n_seen == snapshot.n_rows, "counts of rows")
        has_grown = all(n <= layout.counts[s] for s, n in earlier.counts.items())
        expect(has_grown or state.stream.rows.dropped_until, "counts of levels")
        expect(set(earlier.terms) <= set(layout.terms), "chains' terms")
        expect(earlier.groupings == layout.groupings, "chains' terms")
        check_gram(gram, earlier)
        expect(1 <= round(gram[0, 0]) == snapshot.size <= snapshot.n_rows, "counts of rows")
    if state.current:
        expect(same_tiers(snapshot.layouts, state.stream.layouts), "tiers")
        pairs = zip(snapshot.layouts, state.stream.layouts, strict=True)
        expect(all(a.same_columns(b) and a.counts == b.counts for a, b in pairs), "chains' columns")
    _check_positions(snapshot.positions, snapshot.n_rows)
    if state.stream.statistics is None and len(snapshot.positions) < state.n_rows:
        held = state.stream.rows.positions
        survivors = held[: np.searchsorted(held, snapshot.n_rows)]
        expect(np.isin(survivors, snapshot.positions).all(), "rows' positions")
    if state.stream.statistics is None and state.current:
        expect(state.stream.rows.held == len(snapshot.positions), "rows' positions")
    return snapshot.bases(encoder)


def _check_run(run: Run, chains: int) -> None:
    draws = run.draws
    stages = run.stages or ()
    expect(len(run.rngs) == chains, "counts of chains")
    expect(run.stage <= len(stages) and sum(stages) <= _LONGEST_WARM_UP, "stages of warm-up")
    if run.warming:
        planned = stages[run.stage] if stages else 0
        expect(draws.sweeps < max(planned, 1) and not run.digest, "sweeps of warm-up")
    expect(run.shown <= run.sweeps and run.next_check <= HIGHEST_CAP, "counts of sweeps")
    _check_draws(draws, chains)
    if run.digest is not None:
        _check_digest(run.digest, draws, chains)


def _check_digest(digest: Digest, draws: Draws, chains: int) -> None:
    """Its `named` moments are compared with the parameters when those are first listed."""
    widths = {each.shape[2] for each in (*digest.waiting, *(b.values for b in draws.blocks))}
    expect(widths == {len(digest.drawn.mean)} and draws.blocks, "draws")
    for values in digest.waiting:
        _check_block(DrawBlock(values, ()), chains)
    waiting = sum(each.shape[1] for each in digest.waiting)
    expect(digest.named.n_draws == chains * digest.traces.sweeps, "counts of draws")
    expect(digest.drawn.n_draws == digest.named.n_draws + chains * waiting > 0, "counts of draws")
    for _, mean, squares in (digest.drawn, digest.named):
        expect_finite("moments of draws", mean, squares)
        expect((squares >= 0).all(), "moments of draws")
    expect(len(digest.traced) and not digest.traced[0], "traces")
    _check_positions(digest.traced, len(digest.named.mean) or int(digest.traced[-1]) + 1)
    for each in (digest.law, digest.traces):
        _check_draws(each, chains)
        expect(len({block.values.shape[2] for block in each.blocks}) <= 1, "traces")
    expect(all(b.values.shape[2] == len(digest.traced) for b in digest.traces.blocks), "traces")


def _check_draws(draws: Draws, chains: int) -> None:
    for block in draws.blocks:
        _check_block(block, chains)
    kept = sum(block.values.shape[1] for block in draws.blocks)
    expect(draws.thin == 1 or 0 < draws.thin <= draws.sweeps, "counts of draws")
    expect(kept == draws.sweeps // draws.thin, "counts of draws")
    expect(draws.nbytes == sum(block.nbytes for block in draws.blocks), "sizes of draws")


def _check_block(block: DrawBlock, chains: int) -> None:
    expect(len(block.values) == chains and block.values.size, "counts of draws")
    expect_finite("draws", block.values)
    expect(len(block.records) in (0, chains), "draws' records")
