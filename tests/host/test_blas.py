"""BLAS is held to one thread from any thread, and the host's own limits go on working."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import scipy.linalg  # noqa: F401  (so that both copies of BLAS are loaded throughout)
from threadpoolctl import threadpool_info, threadpool_limits

from onlinebayes.numerics import blas
from onlinebayes.numerics.blas import one_blas_thread
from onlinebayes.numerics.threads import thread_map
from tests.host.scripts import run


def limits():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def limits_inside():
    with one_blas_thread():
        return limits()


@pytest.fixture
def elsewhere():
    """Calls a function on one other thread, which stays alive."""
    with threadpool_limits(2, "blas"):
        if limits() != {2}:
            pytest.skip("BLAS has no threads here")
    with ThreadPoolExecutor(1) as pool:
        yield lambda function: pool.submit(function).result()


def test_another_thread_is_limited_while_the_host_has_a_limit_of_its_own(elsewhere):
    with threadpool_limits(2, "blas"):
        assert limits_inside() == elsewhere(limits_inside) == {1}
        assert limits() == {2}


def test_the_hosts_limits_work_on_any_thread_afterwards(elsewhere):
    def limits_under_the_hosts():
        with threadpool_limits(3, "blas"):
            return limits()

    before = limits()
    assert limits_inside() == elsewhere(limits_inside) == {1}
    assert limits_under_the_hosts() == elsewhere(limits_under_the_hosts) == {3}
    assert limits() == before


def test_the_limit_lasts_until_the_last_thread_leaves(elsewhere):
    theirs = one_blas_thread()
    with threadpool_limits(2, "blas"):
        with one_blas_thread():
            elsewhere(theirs.__enter__)
        assert elsewhere(limits) == {1}
        elsewhere(lambda: theirs.__exit__(None, None, None))
        assert limits() == {2}


def test_a_limit_for_each_thread_is_set_in_workers_too(monkeypatch):
    local = threading.local()

    def set_local(limit):
        before, local.limit = getattr(local, "limit", 0), limit
        return before

    native = SimpleNamespace(MKL_Set_Num_Threads_Local=set_local)
    swap = blas._per_thread_swap(SimpleNamespace(internal_api="mkl", dynlib=native))
    monkeypatch.setattr(blas, "_libraries", lambda: blas._Libraries([], [swap]))
    with one_blas_thread(), thread_map(2) as threaded_map:
        assert [local.limit, *threaded_map(lambda _: local.limit, range(4))] == [1] * 5
    assert local.limit == 0


def test_promise_5_another_thread_gets_the_same_bits():
    code = """
        import numpy as np, onlinebayes as ob
        from concurrent.futures import ThreadPoolExecutor
        rng = np.random.default_rng(1)
        rows = dict(x=rng.random(3000), g=rng.integers(150, size=3000), y=rng.poisson(3, 3000))
        def fit():
            return ob.NegativeBinomialRegression("y ~ s(x) + C(g)", seed=0).update(rows).summary()
        assert fit().equals(ThreadPoolExecutor(1).submit(fit).result())
    """
    run(code, OPENBLAS_NUM_THREADS="2")
