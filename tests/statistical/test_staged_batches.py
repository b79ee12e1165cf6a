"""A large batch is frozen in stages, and must end at the fit that keeps every row."""

import pytest

import onlinebayes as ob
from onlinebayes.engines.streaming import thinning
from tests.reference.hostile_streams import hostile_stream


@pytest.mark.filterwarnings("ignore::onlinebayes.FitWarning")
def test_group_slopes_with_no_mean_slope_do_not_end_at_another_mode(monkeypatch):
    _, rows, _ = hostile_stream(101, calm=True)

    def summary():
        return ob.NegativeBinomialRegression("y ~ z + (1 + x | g)").update(rows).summary()

    staged = summary()
    monkeypatch.setattr(thinning, "_LEAST_ROWS", len(rows))
    whole = summary()
    assert (abs(staged["mean"] - whole["mean"]) < 0.1 * whole["sd"]).all()
