"""Shapes drawn at random, and our worst ratios to the best peer.

python -m benchmarks.shapes_random [number of shapes] [seed] [most rows] [models to keep]
"""

from benchmarks import harness  # isort: skip

import sys
import warnings

import numpy as np

from benchmarks.shape_cases import fitting
from benchmarks.shape_data import Shape, simulate
from benchmarks.shape_peers import peers_for, seconds

MODELS = {"counts": 0.5, "quantiles": 0.3, "normal": 0.1, "student-t": 0.1}
_ROWS_A_COEFFICIENT = 20  # at least, so that every peer can fit the shape


def draw_shape(rng, most_rows):
    """Sizes are uniform on the log scale."""

    def size(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(max(high, low)))))

    model = str(rng.choice(list(MODELS), p=list(MODELS.values())))
    rows = size(500, most_rows)
    equations = 1 if model in ("counts", "quantiles") else size(2, 8)
    most = rows // (_ROWS_A_COEFFICIENT * equations)
    most_levels = min(most, 1000 if equations == 1 else 50)
    return Shape(
        model,
        rows,
        columns=size(1, min(most, 100 // equations)),
        levels=tuple(size(2, most_levels) for _ in range(rng.choice([0, 0, 1, 2]))),
        groups=tuple(size(5, most_levels) for _ in range(rng.choice([0, 0, 1, 2]))),
        smooths=int(rng.choice([0, 0, 1, 2])),
        batch=size(rows / 100, rows) if rng.random() < 0.5 else None,
        equations=equations,
    )


def against_best_peer(shape):
    own = fitting(shape)
    rows = simulate(shape)
    times = {peer.__name__: seconds(peer, shape, rows) for peer in peers_for(shape)}
    best = min((name for name in times if times[name]), key=times.get, default="")
    return harness.Result(str(shape), own, times.get(best), peer=best)


def main(count=40, seed=0, most_rows=100_000, *models):
    if not set(models) <= set(MODELS):
        sys.exit(f"The models are {', '.join(MODELS)}.")
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    results = []

    def measured():
        while len(results) < count:
            shape = draw_shape(rng, most_rows)
            if shape.model in (models or MODELS):
                results.append(against_best_peer(shape))
                yield results[-1]

    harness.report("As drawn", measured())
    compared = (each for each in results if each.theirs)
    harness.report("The worst ten", sorted(compared, key=lambda each: each.ratio)[:10])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:4]), *sys.argv[4:])
