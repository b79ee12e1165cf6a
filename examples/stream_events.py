"""Write simulated hourly sales as JSON lines, for the Bytewax and consumer examples.

python examples/stream_events.py events.jsonl 100000
"""

import json
import sys
from pathlib import Path

import numpy as np

STORES = ("north", "south", "east", "west")


def write_events(path, count):
    rng = np.random.default_rng(0)
    hours, stores = divmod(np.arange(count), len(STORES))
    hours, promotions = hours % 24, rng.random(count) < 0.2
    means = np.exp(1.5 + 0.4 * stores + np.sin(hours * np.pi / 12) + 0.5 * promotions)
    sales = rng.negative_binomial(5, 5 / (5 + means))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w") as log:
        for i in range(count):
            event = {
                "id": i,
                "store": STORES[stores[i]],
                "hour": int(hours[i]),
                "promotion": bool(promotions[i]),
                "sales": int(sales[i]),
            }
            print(json.dumps(event), file=log)


if __name__ == "__main__":
    path, count = sys.argv[1:] or ("output/events.jsonl", 4000)
    write_events(path, int(count))
