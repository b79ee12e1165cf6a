"""Optional libraries: their settings are left alone, and a release that is too old is named."""

import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from types import SimpleNamespace

import pytest

import onlinebayes as ob
from onlinebayes.errors import require
from tests.contract.cases import table


def test_a_release_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "river", SimpleNamespace(__version__="0.9.1"))
    with pytest.raises(ob.MissingExtraError, match=r"river 0\.23 or later, not 0\.9\.1"):
        require("river", "river", oldest="0.23")
    assert require("river", "river", oldest="0.9") is sys.modules["river"]


def test_concurrent_updates_never_set_dasks_configuration(monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    import dask

    from onlinebayes.adapters.dask import update

    frame = dd.from_pandas(table(), npartitions=3)
    frame.compute()  # the first computation adds the defaults of `distributed`
    before, seen = deepcopy(dask.config.config), []
    to_delayed = dd.Series.to_delayed

    def watched(*arguments, **options):
        seen.append(dask.config.config == before)
        return to_delayed(*arguments, **options)

    def fit(_):
        return update(ob.NegativeBinomialRegression("count ~ x"), frame).n_rows

    monkeypatch.setattr(dd.Series, "to_delayed", watched)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fit, range(3))) == [240] * 3
    assert seen and all(seen) and dask.config.config == before
