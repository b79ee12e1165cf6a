"""Questions about a system's errors are answered from draws that have converged, or warn."""

import warnings

import pytest

import onlinebayes as ob
from onlinebayes.engines.sur import engine
from tests.contract.cases import table

FORMULAS = ["y ~ x + g", "w ~ x + z"]


@pytest.mark.parametrize("errors", ["student-t", "dp-mixture"])
def test_the_chains_run_on_until_the_errors_have_converged(errors):
    model = ob.SUR(FORMULAS, errors=errors, seed=0).update(table(100)).sample()
    with warnings.catch_warnings(action="error", category=ob.FitWarning):
        found = model.error_summary()
    assert found.ess.min() >= 1000 and found.r_hat.max() <= 1.01
    assert model.error_summary().equals(found)


@pytest.mark.parametrize("call", ["cluster_counts", "error_summary", "error_correlation"])
def test_if_that_would_take_long_they_warn(call, monkeypatch):
    monkeypatch.setattr(engine, "_SETTLING_SECONDS", 0)
    model = ob.SUR(FORMULAS, seed=0).update(table(1000)).sample()
    assert model.converged
    with pytest.warns(ob.FitWarning, match="not converged.* for clusters"):
        getattr(model, call)()
