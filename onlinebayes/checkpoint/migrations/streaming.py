"""Version 1's records, as those of `schema/streaming.py`."""

from onlinebayes.checkpoint.migrations.steps import Step, becomes

FROM_VERSION_1: dict[str, Step] = {
    "Grid": becomes("grid"),
    "Tuning": becomes("tuning"),
    "Gaussian": becomes("gaussian"),
    "Statistics": becomes("frozen_sites"),
    "Memory": becomes("stream_memory"),
    "CountStream": becomes("count_stream"),
}
