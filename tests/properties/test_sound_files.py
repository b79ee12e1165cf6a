"""The checks on loading never refuse a state that a model has reached, however odd its rows."""

import contextlib
import random

import numpy as np
import pytest

import onlinebayes as ob
from tests.contract.saved_cases import rows

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning", "ignore::RuntimeWarning")

TERMS = [
    "x * g",
    "0 + x:z",
    "x + s(z, k=5)",
    "s(x, by=g, k=4) + s(z, range=(0, 1), k=4)",
    "x + (1 | site) + (1 | shop)",
    "g + (1 | g) + offset(log(exposure))",
]
ODDITIES = [
    lambda batch: batch,
    lambda batch: batch.assign(x=1.0, z=0.5, g="a", site="s1"),
    lambda batch: batch.assign(count=0, y=0.0),
    lambda batch: batch.assign(count=batch["count"] * 10**11, y=batch.y * 1e20),
    lambda batch: batch.assign(x=batch.x * 1e25, z=batch.z + 1e9),
    lambda batch: batch.assign(x=batch.x * 1e-25, y=batch.y * 1e-20),
    lambda batch: batch.assign(g="other", shop=batch.index + 500),
    lambda batch: batch.assign(step=batch.step + 1e6),
    lambda batch: batch.assign(step=batch.step - 1e6, weight=0),
]


def any_counts(rng):
    terms = rng.choice([*TERMS, "(1 + x | site)", "(1 + x || site)"])
    if "x |" not in terms:
        terms += rng.choice(["", "", " + drift()", " + drift(by=g) + drift(half_life=5)"])
    options = {"time": "step", "half_life": 30, "weights": "weight", "kappa": np.inf}
    chosen = {name: value for name, value in options.items() if rng.random() < 0.3}
    return ob.NegativeBinomialRegression(f"count ~ {terms}", seed=1, **chosen)


def any_chain(rng):
    terms = rng.choice(TERMS)
    options = rng.choice([{}, {"window": 40}, {"time": "step", "window": 40}])
    options |= {"chains": 2, "seed": 1}
    match rng.choice(["exact", "quantile", "normal", "student-t", "dp-mixture"]):
        case "exact":
            return ob.NegativeBinomialMCMC(f"count ~ {terms}", **options)
        case "quantile":
            return ob.QuantileRegression(f"y ~ {terms}", **options)
        case errors:
            return ob.SUR([f"y ~ {terms}", "w ~ z"], errors=errors, **options)


@pytest.mark.parametrize("seed", [*range(20), 349])
@pytest.mark.parametrize("build", [any_counts, any_chain])
def test_promise_5_a_model_opens_after_any_rows(build, seed):
    rng = random.Random(seed)
    model = build(rng)
    sizes = [1, 1, 2, 30, 150] + [3000] * (build is any_counts)
    for step in range(5):
        batch = rng.choice([ODDITIES[0], rng.choice(ODDITIES)])(rows(rng.choice(sizes), step))
        with contextlib.suppress(ob.DataError, ob.FormulaError):
            model.update(batch)
            if build is any_chain and rng.random() < 0.5:
                model.sample(4, threads=1)
        data = model.to_bytes()
        assert ob.from_bytes(data).to_bytes() == data


@pytest.mark.parametrize("terms", ["x", "x + (1 | site)", "x + drift(half_life=inf)"])
def test_promise_5_a_model_that_a_wild_row_overflowed_opens_and_learns_on(terms):
    batches = rows(3000), rows(30, 1).assign(x=lambda batch: batch.x * 1e25), rows(3000, 2)
    model = ob.NegativeBinomialRegression(f"count ~ {terms}").update(batches[0]).update(batches[1])
    model = ob.from_bytes(model.to_bytes())
    usual = pytest.approx(batches[2]["count"].mean(), rel=0.1)
    assert np.isfinite(model.predict(rows(200, 3))).all()
    assert model.update(batches[2]).predict(rows(200, 3)).mean() == usual
