"""Any mix of updates, bad rows, retractions, saves and reads leaves the fit of one plain batch."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import onlinebayes as ob
from tests.reference.hourly import Counts, hours

pytestmark = pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")

TABLE = hours(40_000).assign(ts=lambda rows: rows.index * 1.0)
FORMS = {
    "frame": lambda rows: [rows],
    "columns": lambda rows: [rows.to_dict("list")],
    "row dicts": lambda rows: [*rows[:40].to_dict("records"), rows[40:]],
}
FAULTS = [("y", 999_999), ("x", -999.0), ("x", 1e20), ("ts", 1e7)]
MOST_FAULTS = 2  # at one time, so that they never confirm each other
ESTABLISHED = 60  # rows, by which every column has shown its range


def same_counts(model, twin):
    ours, theirs = (each.linear_predictor(TABLE[:9]) for each in (model, twin))
    assert (abs(ours["mean"] - theirs["mean"]) < 0.5 * theirs["sd"]).all()


def same_drift(model, twin):
    ours, theirs = (each.summary().loc["x"] for each in (model, twin))
    assert abs(ours["mean"] - theirs["mean"]) < 0.5 * theirs["sd"]


def same_rows(model, twin):
    ours, theirs = (each.engine.present()[0].rows for each in (model, twin))
    assert sorted(ours[:, 0]) == sorted(theirs[:, 0])


def same_sums(model, twin):
    """By the residual sums of squares, which no origin or order of levels changes."""

    def residuals(each):
        matrix = each.engine.present()[1].stack.sums.matrix
        fitted = np.linalg.lstsq(matrix[:-2, :-2], matrix[:-2, -2:], rcond=1e-10)[0]
        return matrix[-2:, -2:] - matrix[-2:, :-2] @ fitted

    np.testing.assert_allclose(residuals(model), residuals(twin), rtol=1e-7, atol=1e-7)


KINDS = {
    "counts": (Counts, "y ~ x + (1 | g)", {}, same_counts),
    "forgetting": (Counts, "y ~ s(x)", {"time": "ts", "half_life": 4000}, same_counts),
    "drift": (Counts, "y ~ x + drift()", {"time": "ts"}, same_drift),
    "exact": (ob.NegativeBinomialMCMC, "y ~ x", {}, same_rows),
    "window": (ob.QuantileRegression, "y ~ x + g", {"time": "ts", "window": 10**5}, same_rows),
    "normal": (ob.SUR, ["y ~ x + g", "w ~ z"], {"errors": "normal"}, same_sums),
}


class Stream(RuleBasedStateMachine):
    """`good` and `wild` are the rows that the model should believe, and should have set aside."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        build, formula, self.options, self.assert_same = KINDS[kind]
        self.model = build(formula, seed=0, **self.options)
        self.good = self.wild = TABLE[:0]
        self.used = 0

    def fresh(self, n):
        self.used += n
        return TABLE[self.used - n : self.used].copy()

    def learn(self, rows, form, fault):
        is_wild = np.zeros(len(rows), bool)
        applies = fault and (fault[0] != "ts" or "time" in self.options)
        if applies and len(self.wild) < MOST_FAULTS:
            is_wild[self.used % min(len(rows), 5)] = True
            rows.loc[is_wild, fault[0]] = fault[1]
        for batch in FORMS[form](rows):
            self.model.update(batch)
        self.good = pd.concat([self.good, rows[~is_wild]])
        self.wild = pd.concat([self.wild, rows[is_wild]])

    @initialize(form=st.sampled_from(list(FORMS)), fault=st.sampled_from([None, *FAULTS]))
    def start(self, form, fault):
        self.learn(self.fresh(ESTABLISHED), form, fault)

    @rule(
        n=st.sampled_from([1, 3, 50, 2500]),
        form=st.sampled_from(list(FORMS)),
        fault=st.sampled_from([None, None, *FAULTS]),
    )
    def update(self, n, form, fault):
        self.learn(self.fresh(n), form, fault)

    @rule(value=st.sampled_from([np.nan, np.inf, "text"]), retracts=st.booleans())
    def refused_batch(self, value, retracts):
        before = self.model.to_bytes()
        rows = self.good[-3:].assign(x=[0.5, 0.5, value], g="unseen")
        with pytest.raises(ob.DataError, match="'x'"):
            (self.model.retract if retracts else self.model.update)(rows)
        assert self.model.to_bytes() == before

    @precondition(lambda self: len(self.good) >= ESTABLISHED)
    @rule(seed=st.integers(0, 9), form=st.sampled_from(["frame", "columns"]))
    def retract(self, seed, form):
        """A drift takes back only its latest rows."""
        allowed = self.good[-500:] if self.kind == "drift" else self.good
        rows = allowed[:-1].sample(frac=0.02, random_state=seed)
        self.model.retract(*FORMS[form](rows))
        self.good = self.good.drop(rows.index)

    @precondition(lambda self: len(self.wild))
    @rule()
    def retract_a_wild_row(self):
        self.model.retract(self.wild.to_dict("records")[0])
        self.wild = self.wild[1:]

    @rule(way=st.sampled_from([lambda model: pickle.loads(pickle.dumps(model)), copy.deepcopy]))
    def save(self, way):
        before = self.model.to_bytes()
        self.model = way(self.model)
        assert self.model.to_bytes() == before

    @precondition(lambda self: isinstance(self.model, Counts))
    @rule()
    def forecast(self):
        before = self.model.to_bytes()
        assert 1 < self.model.predict({"x": 0.5, "g": "a", "ts": float(self.used)})[0] < 50
        assert self.model.to_bytes() == before

    @rule()
    def read(self):
        self.assert_same(self.model, self.model.blank(screen=False).update(self.good))

    @invariant()
    def every_row_is_accounted_for(self):
        assert self.model.n_rows == len(self.good) + len(self.wild)
        assert sorted(self.model.set_aside.x) == sorted(self.wild.x)

    def teardown(self):
        if len(self.good):
            self.read()


@pytest.mark.parametrize("kind", KINDS)
def test_promise_1_a_stream_with_faults_ends_as_its_batch_twin(kind):
    run_state_machine_as_test(
        lambda: Stream(kind), settings=settings(max_examples=10, stateful_step_count=14)
    )
