"""The anomaly scorer flags outages and spikes, at the false-alarm rate that it states."""

import numpy as np
import pytest

import onlinebayes as ob

pytest.importorskip("river")

from river import anomaly, compose

from onlinebayes.adapters.river import NegativeBinomialRegressor, TailProbabilityScorer

DRIFTS = "drift() + drift(half_life=6)"


def alarms(scorer, rows, counts):
    found = []
    for x, y in zip(rows, counts.tolist(), strict=True):
        found.append(scorer.classify(scorer.score_one(x, y)))
        scorer.learn_one(x, y)
    return np.array(found)


def hours(count, noise):
    rng, hour = np.random.default_rng(0), np.arange(count) % 24
    means = np.exp(5 + np.sin(hour * np.pi / 12) + noise(rng, count))
    return [{"hour": each} for each in hour.tolist()], rng.poisson(means)


def gamma_noise(rng, count):
    return np.log(rng.gamma(20, 1 / 20, count))


@pytest.mark.parametrize(
    "noise",
    [gamma_noise, lambda rng, count: 0.1 * rng.standard_t(4, count)],
    ids=["exact", "heavy"],
)
@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_the_false_alarm_rate_is_at_most_the_one_stated(noise, rate):
    scorer = TailProbabilityScorer(NegativeBinomialRegressor("s(hour, period=24)"), rate)
    found = alarms(scorer, *hours(6000, noise))
    assert rate / 2 < found.mean() < rate + 3 * np.sqrt(rate / len(found))


def test_a_fast_drift_does_not_absorb_an_outage():
    def noise(rng, count):
        walk = np.convolve(rng.normal(0, 0.07, count), 0.89 ** np.arange(60))[:count]
        return walk + np.log(0.2) * (np.arange(count) >= count - 24)

    regressor = NegativeBinomialRegressor(f"s(hour, period=24) + {DRIFTS}")
    found = alarms(TailProbabilityScorer(regressor), *hours(3000, noise))
    assert found[-24:].mean() > 0.75 and found[:-24].mean() < 0.02


def test_an_outage_in_the_bike_rentals(data):
    bike = data("bike_hourly.csv")
    counts, out = bike.pop("count").to_numpy(), (bike["day"].isin([110, 190, 290])).to_numpy()
    counts = np.where(out, np.random.default_rng(0).binomial(counts, 0.1), counts)
    terms = f"s(hour, by=workingday) + s(temp) + s(humidity) + windspeed + weather + {DRIFTS}"
    found = alarms(
        TailProbabilityScorer(NegativeBinomialRegressor(terms)), bike.to_dict("records"), counts
    )
    assert found[out].mean() > 0.6
    assert found[~out].mean() < 0.02  # the year's storms and holidays are among these


def test_in_a_pipeline_and_in_a_filter():
    rows, counts = hours(500, gamma_noise)
    scorer = TailProbabilityScorer(NegativeBinomialRegressor("s(hour, period=24)"))
    pipeline = compose.Select("hour") | scorer
    guard = anomaly.ThresholdFilter(scorer.clone(), 0.99, protect_anomaly_detector=False)
    for x, y in zip(rows, counts, strict=True):
        pipeline.learn_one(x, y)
        guard.learn_one(x, y)
    scores = [guard.score_one({"hour": 0}, y) for y in (0, 150, 1000)]
    assert list(map(guard.classify, scores)) == [True, False, True]
    assert pipeline.score_one({"hour": 0}, y=150) == scores[1]


def test_promise_4_bad_rows_are_refused_or_dropped():
    scorer = TailProbabilityScorer(NegativeBinomialRegressor("a", missing="drop"))
    for x, y in [({"a": 1}, 3), ({"a": None}, 3), ({"a": 2}, None)]:
        scorer.learn_one(x, y)
    for call in (scorer.score_one, scorer.learn_one):
        with pytest.raises(ob.DataError, match="-1"):
            call({"a": 1}, -1)
    assert (scorer.regressor.model.n_rows, scorer.regressor.model.n_dropped) == (1, 2)
