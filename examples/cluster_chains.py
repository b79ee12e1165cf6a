"""One long chain job for each key on a Dask cluster, each with its own checkpoint.

    python examples/cluster_chains.py [folder] [scheduler address]

Stop it at any time and run it again: finished jobs return at once, and the others go on from their
files. So does a job whose worker dies. Every worker must see the folder at the same path.
"""

import sys
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
from distributed import Client

import onlinebayes as ob

DRAWS = 5000  # for each chain


def write_deliveries(path, rows=6000):
    """Minutes to deliver an order, whose spread grows with distance at each depot's own rate."""
    rng = np.random.default_rng(0)
    depot, km = rng.integers(3, size=rows), rng.uniform(1, 10, rows)
    minutes = 10 + 2 * km + (1 + depot) * km * rng.exponential(0.5, rows)
    names = np.array(["docks", "north/east", "old town"])
    pd.DataFrame({"depot": names[depot], "km": km, "minutes": minutes}).to_parquet(path)


def fit_depot(source, depot, folder):
    """Runs on a worker, which reads its own rows. Only the summary travels back."""
    rows = pd.read_parquet(source, filters=[("depot", "==", depot)])
    model = ob.QuantileRegression("minutes ~ km", quantiles=0.9, seed=0).update(rows)
    checkpoint = Path(folder, f"{quote(depot, safe='')}.npz")
    return model.sample(DRAWS, checkpoint=checkpoint, threads=1).summary()


def fit_depots(client, source, folder):
    depots = sorted(pd.read_parquet(source, columns=["depot"])["depot"].unique())
    jobs = {depot: client.submit(fit_depot, source, depot, folder, pure=False) for depot in depots}
    return pd.concat(client.gather(jobs), names=["depot"])


def connect(address=None):
    if address:
        return Client(address)
    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "output/depots").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    source = folder / "deliveries.parquet"
    if not source.exists():
        write_deliveries(source)
    with connect(*sys.argv[2:]) as client:
        print(fit_depots(client, source, folder))
