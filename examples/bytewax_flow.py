"""A Bytewax dataflow that keeps one count model for each store, and survives `kill -9`.

    python examples/stream_events.py events.jsonl 1000000
    mkdir recovery && python -m bytewax.recovery recovery 1
    python -m bytewax.run "examples/bytewax_flow.py:build('events.jsonl', 'forecasts.jsonl')" \
        -r recovery -s 1 -b 0

Kill it and run the last command again: the output is that of an unbroken run. Add `-w 4` for four
worker threads. Run as a script, it works through a few simulated events, without recovery.
"""

import json
from pathlib import Path

import bytewax.operators as op
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow

import onlinebayes as ob


def forecast_and_learn(model, event):
    """The model is the key's state, which Bytewax snapshots with `deepcopy` and `pickle`."""
    if model is None:
        model = ob.NegativeBinomialRegression(
            "sales ~ s(hour, period=24, k=12) + promotion", seed=0
        )
    (forecast,) = model.predict(event)
    model.update(event)
    return model, json.dumps(event | {"forecast": forecast})


def build(source, sink):
    flow = Dataflow("sales")
    lines = op.input("read", flow, FileSource(source))
    events = op.key_on("by_store", op.map("parse", lines, json.loads), lambda event: event["store"])
    forecasts = op.stateful_map("model", events, forecast_and_learn)
    op.output("write", forecasts, FileSink(Path(sink)))
    return flow


if __name__ == "__main__":
    from bytewax.testing import run_main
    from stream_events import write_events

    write_events("output/events.jsonl", 4000)
    run_main(build("output/events.jsonl", "output/forecasts.jsonl"))
    print(*Path("output/forecasts.jsonl").read_text().splitlines()[-3:], sep="\n")
