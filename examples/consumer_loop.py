"""A consumer that neither loses nor repeats a row after a crash, with no framework.

    python examples/stream_events.py events.jsonl 1000000
    python examples/consumer_loop.py events.jsonl sales.npz

The log's offset goes into the model with the rows that it follows, so one atomic file holds both.
With Kafka, keep each partition's offset there, and seek to it in place of the broker's own.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import onlinebayes as ob

FORMULA = "sales ~ s(hour, period=24, k=12) + store + promotion"


def poll(log, offset, most=500):
    """The whole lines from an offset on. One that the producer is still writing has to wait."""
    log.seek(offset)
    lines = itertools.islice(log, most)
    return list(itertools.takewhile(lambda line: line.endswith(b"\n"), lines))


def consume(source, checkpoint, seconds_between_saves=0.25):
    if Path(checkpoint).exists():
        model = ob.load(checkpoint)
    else:
        model = ob.NegativeBinomialRegression(FORMULA, seed=0)
    offset, saved = model.metadata.get("offset", 0), time.monotonic()
    with open(source, "rb") as log:
        while lines := poll(log, offset):
            offset += sum(map(len, lines))
            model.update([json.loads(line) for line in lines], metadata={"offset": offset})
            if time.monotonic() - saved >= seconds_between_saves:
                model.save(checkpoint)
                saved = time.monotonic()
    model.save(checkpoint)
    return model


if __name__ == "__main__":
    paths = sys.argv[1:]
    if not paths:
        from stream_events import write_events

        paths = "output/events.jsonl", "output/sales.npz"
        write_events(paths[0], 4000)
    model = consume(*paths)
    print(model, model.metadata, model.summary(), sep="\n")
