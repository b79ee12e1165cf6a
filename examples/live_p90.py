"""A live forecast of the 90th percentile of delays, which may be killed at any moment.

    python examples/live_p90.py    # kill it, and run it again

A flight is forecast when it leaves, and learned when it lands. The model's file holds the place in
the log of events and the length of the output, so a second run neither loses nor repeats anything.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import onlinebayes as ob

FORMULA = "delay ~ s(hour, range=(5, 23), k=10) + origin + drift()"
EVENTS_BETWEEN_SAVES = 500
FLIGHTS_A_DAY = 200
FLIGHTS_ALOFT = 20


def simulate(n_days=30):
    """Delays build up through the day, and bad days come in runs."""
    rng = np.random.default_rng(0)
    hour = np.sort(rng.uniform(5, 23, (n_days, FLIGHTS_A_DAY))).ravel()
    origin = np.resize(["east", "north", "west"], len(hour))
    weather = np.exp(np.convolve(rng.normal(0, 0.3, n_days + 2), np.ones(3), "valid"))
    scale = weather.repeat(FLIGHTS_A_DAY) * (hour + 5 * (origin == "north"))
    return pd.DataFrame({"hour": hour, "origin": origin, "delay": rng.exponential(scale) - 10})


def event_log(flights):
    rows = flights.to_dict("records")
    for number, flight in enumerate(rows):
        yield "leaves", number, {"hour": flight["hour"], "origin": flight["origin"]}
        if (landed := number - FLIGHTS_ALOFT) >= 0:
            yield "lands", landed, rows[landed]


def serve(events, folder):
    folder.mkdir(exist_ok=True)
    checkpoint = folder / "p90.npz"
    if checkpoint.exists():
        model = ob.load(checkpoint)
    else:
        model = ob.QuantileRegression(FORMULA, quantiles=0.9, max_rows="auto", seed=0)
    start = model.metadata.get("events", 0)
    with open(folder / "p90.csv", "a") as output:
        output.truncate(model.metadata.get("written", 0))  # what came after the save comes again
        output.seek(0, 2)
        for done, (kind, number, flight) in enumerate(events[start:], start + 1):
            if kind == "lands":
                model.update(flight)
            elif model.n_rows >= FLIGHTS_ALOFT:
                print(number, model.predict(flight)[0], sep=",", file=output)
            if done % EVENTS_BETWEEN_SAVES == 0 or done == len(events):
                output.flush()
                model.metadata = {"events": done, "written": output.tell()}
                model.save(checkpoint)
    return pd.read_csv(folder / "p90.csv", names=["flight", "p90"], index_col="flight").p90


if __name__ == "__main__":
    flights = simulate()
    p90 = serve(list(event_log(flights)), Path("output"))
    print(f"{(flights.delay[p90.index] <= p90).mean():.1%} of {len(p90):,} flights were within it.")
