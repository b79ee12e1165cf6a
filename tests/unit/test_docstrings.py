"""Public docstrings explain every argument, and their examples run."""

import doctest
import importlib
import inspect
import pkgutil
import re

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob

pytest.importorskip("river")
pytest.importorskip("dask")
pytest.importorskip("sklearn")
pytest.importorskip("matplotlib").use("agg")

MODULES = [
    importlib.import_module(each.name)
    for each in pkgutil.walk_packages(ob.__path__, "onlinebayes.")
]


def patients():
    """The table that the examples call by this name."""
    rng, n = np.random.default_rng(0), 400
    age, clinic = rng.uniform(20, 90, n), rng.choice(["north", "south", "east", "west"], n)
    visits = rng.poisson(rng.gamma(5, np.exp(0.02 * age) / 5))
    shock = rng.normal(size=n)
    cost = 50 + age + 10 * shock + rng.normal(0, 10, n)
    minutes = 10 + 2 * visits + shock + rng.normal(size=n)
    columns = {"visits": visits, "age": age, "clinic": clinic, "cost": cost, "minutes": minutes}
    return pd.DataFrame(columns)


def public_calls():
    from onlinebayes.adapters import dask, river, sklearn

    found = [dask.update, *(getattr(m, name) for m in (ob, river, sklearn) for name in m.__all__)]
    classes = [each for each in found if isinstance(each, type)]
    methods = [
        method
        for cls in classes
        if cls.__module__.startswith("onlinebayes.models")
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if not name.startswith("_")
    ]
    skipped = (Exception, ob.Posterior)  # users never build these
    callables = [each for each in found if not (each in classes and issubclass(each, skipped))]
    return list(dict.fromkeys(callables + methods))


@pytest.mark.parametrize(
    "module",
    [each for each in MODULES if ">>>" in inspect.getsource(each)],
    ids=lambda m: m.__name__,
)
def test_examples_run(module, tmp_path):
    names = {"ob": ob, "np": np, "patients": patients(), "folder": tmp_path}
    result = doctest.testmod(module, extraglobs=names)
    assert result.attempted and not result.failed


@pytest.mark.parametrize("call", public_calls(), ids=lambda call: call.__qualname__)
def test_every_argument_is_explained(call):
    text = inspect.getdoc(call) or ""
    arguments = inspect.signature(call).parameters.keys() - {"self"}
    if inner := re.search(r"options: Those of `(\w+)`", text):  # an estimator hands these on
        arguments -= inspect.signature(getattr(ob, inner[1])).parameters.keys()
    assert text and [name for name in arguments if name not in text] == []
