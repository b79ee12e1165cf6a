"""What every chain model keeps: its rows, its run and its draws."""

RECORDS = {
    "held_rows": {
        "head": "float64[_, slots]",
        "buffer": "float64[_, slots]",
        "filled": "count",
        "seen": "count",
        "early_positions": "int64[_]",
        "dropped_hashes": "uint64[48]",
        "dropped_until": "count",
        "level_ids": "dict[count, int64[_]]",
    },
    "chain_stream": {
        "rows": "held_rows",
        "layouts": "tuple[layout, ...]",
        "statistics": "cross_products | None",
        "latest": "float",
        "trim_at": "count",
        "levels": "int",
        "frozen": "frozen_rows | None",
    },
    "draw_block": {
        "values": "float64[_, draws, _]",
        "records": "tuple[tuple[int64[draws], float64[_, _]], ...]",
    },
    "draws": {
        "blocks": "tuple[draw_block, ...]",
        "sweeps": "count",
        "thin": "count",
        "nbytes": "count",
    },
    "run": {
        "state": "record",
        "rngs": "list[generator]",
        "stages": "tuple[count, ...] | None",
        "carried": "bool",
        "stage": "count",
        "draws": "draws",
        "shown": "count",
        "next_check": "count",
    },
    "snapshot": {
        "n_rows": "count",
        "latest": "float",
        "positions": "int64[_]",
        "layouts": "tuple[layout, ...]",
        "grams": "list[float64[_, _]]",
        "formulas": "list[str]",
        "vocabulary": "vocabulary",
    },
    "ensemble": {
        "snapshot": "snapshot",
        "run": "run",
        "refreshed": "draw_block | None",
    },
    "chain_state": {
        "n_rows": "count",
        "stream": "chain_stream",
        "ensemble": "ensemble | None",
        "marks": "dict[count, bigint]",
    },
}
