"""The driver, on a toy model whose posterior is known: least squares with unit noise."""

import os
import signal
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.checkpoint.schema import RECORDS
from onlinebayes.engines.chains import draws as storage
from onlinebayes.engines.chains.engine import ChainEngine
from onlinebayes.models.base import Model
from onlinebayes.models.chain import ChainModel
from onlinebayes.posterior.parameters import Parameter, SampledParameters
from onlinebayes.posterior.quantiles import Quantiles
from onlinebayes.posterior.sampled import SampledCoefficients
from onlinebayes.records import saved

pytestmark = pytest.mark.filterwarnings("ignore:The chains")


RECORDS["toy_state"] = {"gamma": "any", "labels": "any", "memory": "float"}


@saved("toy_state")
@dataclass
class ToyState:
    gamma: np.ndarray
    labels: np.ndarray  # each row's response, carried as a mixture carries its labels
    memory: float = 0.9


class ToySampler:
    """An autoregression about the posterior. A draw has 0 to 2 records, which repeat its start."""

    def __init__(self, data, model):
        self.model, self.width = model, data.bases[0].size
        design = data.bases[0].matrix(data.rows)
        self.y = data.rows[:, model.engine.encoder.response_slot()] - data.layouts[0].offset(
            data.rows
        )
        covariance = np.linalg.inv(design.T @ design + 1e-4 * np.eye(self.width))
        self.mean, self.root = covariance @ design.T @ self.y, np.linalg.cholesky(covariance)

    def start(self, rngs):
        return ToyState(np.array([rng.normal(size=self.width) for rng in rngs]), self.y)

    def carry(self, state, kept, move, rngs):
        assert np.array_equal(state.labels[kept], self.y[: len(kept)])
        return ToyState(move(0, state.gamma), self.y)

    def warm_up(self, state, carried):
        return (30, 70)

    def adapt(self, state, stage, draws):
        assert draws.shape == (len(state.gamma), (30, 70)[stage], self.width)
        return ToyState(state.gamma, state.labels, self.model.memory)

    def prepare(self, state):
        return 1e-3

    def run(self, state, chain, rng, out):
        self.model.on_run()
        gamma, memory = state.gamma[chain], state.memory
        noise = rng.normal(size=out.shape) @ self.root.T * np.sqrt(1 - memory**2)
        for sweep in range(len(out)):
            out[sweep] = gamma[:] = self.mean + memory * (gamma - self.mean) + noise[sweep]
        counts = rng.integers(3, size=len(out))
        return counts, np.repeat(out[:, :1], counts, axis=0)

    def refresh(self, state, rngs):
        self.model.refreshes += 1
        return state, self.mean[None], None


class ToyEngine(ChainEngine):
    def __init__(self, model, recipe, encoder, options):
        super().__init__(recipe._replace(model="Toy"), encoder, options)
        self.model = model

    def _check_chains(self, ensemble, bases):
        assert ensemble.run.state.gamma.shape[1] == bases[0].size

    def _sampler(self, data):
        return ToySampler(data, self.model)

    def _parameters(self, sample, sampler):
        basis = sample.bases[0]
        parameters = tuple(Parameter(name, "coefficient") for name in basis.names)
        return SampledParameters(parameters, sample.draws[..., : basis.n_fixed] @ basis.report.T)

    def _coefficients(self, sample):
        return [SampledCoefficients(sample.flat, self._level_scale(sample.bases[0], 0))]

    def _response(self, sample):
        return Quantiles([0.5], False, np.ones(1), [], None)

    def _uninformed(self, n):
        return np.zeros(n)

    def priors(self):
        return []


class Toy(ChainModel):
    memory, refreshes, runs, signal_at = 0.3, 0, 0, ()

    def __init__(self, formula="y ~ x + g", **options):
        shared = {"chains": 4, "time": None, "window": None, "refresh": 0.05}
        plain = {"prior": None, "seed": 1, "missing": "raise"}
        parts = self._prepare_chains(formula, [formula], {}, **shared | plain | options)
        self.engine = ToyEngine(self, *parts)

    def on_run(self):
        self.runs += 1
        if self.runs in self.signal_at:
            signal.raise_signal(self.signal_at[self.runs])


assert Model._classes["Toy"] is Toy


def table(n=300, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=n), rng.choice(list("abc"), n)
    y = 1 + 2 * x + (g == "b") + rng.normal(size=n)
    return pd.DataFrame({"y": y, "x": x, "g": g, "t": np.arange(n) + rng.integers(-30, 1, n)})


def least_squares(rows):
    design = np.column_stack([np.ones(len(rows)), rows.x, rows.g == "b", rows.g == "c"])
    return design, np.linalg.lstsq(design, rows.y)[0]


def same(first, second):
    return first.draws().equals(second.draws())


def test_a_run_to_convergence_gives_the_known_posterior():
    rows = table()
    model = Toy().update(rows)
    assert not model.converged
    summary, (design, estimate) = model.summary(), least_squares(rows)
    sd = np.sqrt(np.linalg.inv(design.T @ design).diagonal())
    assert model.converged and (summary.ess >= 1000).all() and (summary.r_hat <= 1.01).all()
    order = ["Intercept", "x", "g[T.b]", "g[T.c]"]
    assert (abs(summary["mean"][order] - estimate) < 0.12 * sd).all()
    np.testing.assert_allclose(summary.sd[order], sd, rtol=0.1)
    etas = model.draws()[order].to_numpy() @ design.T
    expected = [etas.mean(0), etas.std(0, ddof=1), *np.quantile(etas, [0.1, 0.9], axis=0)]
    np.testing.assert_allclose(model.linear_predictor(rows, level=0.8).T, expected)
    np.testing.assert_allclose(model.predict(rows), expected[0])


def test_promise_9_a_run_that_reaches_the_cap_warns():
    model = Toy("y ~ 1", chains=8).update(table())
    model.memory = 0.999
    with pytest.warns(ob.FitWarning, match="not converged.*Intercept"):
        model.sample()
    runs = model.runs
    assert not model.sample().converged and model.runs == runs


@pytest.mark.parametrize("total", [None, 333])
def test_promise_5_pauses_loads_and_threads_change_no_bit(total):
    whole, paused = Toy().update(table()).sample(total, threads=3), Toy().update(table())
    paused.sample(total, max_seconds=0)
    assert paused.runs == 4
    for _ in range(40):
        paused = ob.from_bytes(paused.sample(total, max_seconds=0, threads=1).to_bytes())
    assert same(whole, paused)


def test_promise_5_totals_may_be_reached_in_steps_and_are_never_lowered():
    stepped = Toy().update(table()).sample(7).sample(120).sample(333).sample(20)
    assert same(stepped, Toy().update(table()).sample(333))
    assert len(stepped.draws()) == 4 * 333


def test_promise_8_long_runs_are_thinned_with_their_records(monkeypatch):
    every = Toy().update(table()).sample(4010).engine.drawn()
    monkeypatch.setattr(storage, "MOST_BYTES", 200_000)
    model = Toy().update(table()).sample(4010)
    thinned = model.engine.drawn()
    assert thinned.thin == 4 and model.engine.state.ensemble.run.draws.nbytes <= 200_000
    assert np.array_equal(thinned.sample.draws, every.sample.draws[:, 3::4])
    counts, records = thinned.sample.records
    assert np.array_equal(records[:, 0], np.repeat(thinned.sample.draws[:, :, 0].ravel(), counts))


@pytest.mark.parametrize("at", [2, 6, 20])
def test_promise_6_ctrl_c_saves_and_the_same_call_resumes(tmp_path, at):
    path, model = tmp_path / "run.npz", Toy(seed=None).update(table())
    model.signal_at = {at: signal.SIGINT}
    with pytest.raises(KeyboardInterrupt):
        model.sample(400, checkpoint=path, threads=1)
    assert model.runs < at + 4 and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    again, whole = Toy(seed=None).update(table()), Toy(seed=model.engine.seed).update(table())
    assert same(again.sample(400, checkpoint=path), whole.sample(400))
    assert again.runs == whole.runs - model.runs
    assert same(model.sample(400), whole)
    assert os.listdir(tmp_path) == ["run.npz"]


def script(path, stages=3, read=False, **options):
    model, seen = Toy(**options), []
    for stage in range(stages):
        model.update(table()[100 * stage : 100 * stage + 100]).sample(100, checkpoint=path)
        seen.append(model.draws() if read else None)
    return model, seen


@pytest.mark.parametrize("options", [{}, {"window": 70}, {"seed": None}])
def test_promise_6_a_file_that_is_ahead_waits_for_the_script(tmp_path, options):
    path = tmp_path / "run.npz"
    first, draws = script(path, read=True, **options)
    content = path.read_bytes()
    assert script(path, stages=2, **options)[0].runs == 0
    assert path.read_bytes() == content
    again = script(path, **options)[0]
    assert again.runs == 0 and same(again, first)
    assert all(map(pd.DataFrame.equals, script(path, read=True, **options)[1], draws))


@pytest.mark.parametrize("window", [None, 70])
@pytest.mark.parametrize("count", [90, 300, 400])
def test_promise_6_a_file_of_other_data_is_never_overwritten(tmp_path, window, count):
    path, rows = tmp_path / "run.npz", table(400)
    Toy(window=window).update(rows[:300]).sample(10, checkpoint=path)
    content = path.read_bytes()
    nudged = rows.assign(y=rows.y + 1e-9 * (rows.index == 5))
    for other in (nudged, rows.assign(g=rows.g + "!"), rows[::-1]):
        with pytest.raises(ob.CheckpointError, match="other data"):
            Toy(window=window).update(other[:count]).sample(10, checkpoint=path)
    assert path.read_bytes() == content


def test_promise_6_a_file_of_another_model_is_never_overwritten(tmp_path):
    path = tmp_path / "run.npz"
    Toy().update(table()).sample(10, checkpoint=path)
    content = path.read_bytes()
    for other in (Toy("y ~ x"), Toy(seed=2), Toy(chains=2), Toy(prior={"x": ob.Normal(0, 1)})):
        with pytest.raises(ob.CheckpointError, match="another model"):
            other.update(table()).sample(10, checkpoint=path)
    assert path.read_bytes() == content
    path.write_text("notes")
    with pytest.raises(ob.CheckpointError, match="left as it is"):
        Toy().update(table()).sample(10, checkpoint=path)
    assert path.read_text() == "notes"


def test_promise_6_data_are_known_whatever_the_cuts(tmp_path):
    path, rows = tmp_path / "run.npz", table(400)
    first, second = Toy().update(rows[:300]).sample(50, checkpoint=path), Toy()
    for row in rows[:300].to_dict("records"):
        second.update(row)
    assert same(second.sample(50, checkpoint=path), first) and second.runs == 0
    with pytest.warns(ob.FitWarning, match="catches up"):
        Toy().update(rows[:200]).sample(50, checkpoint=path)
    longer = Toy().update(rows).sample(50, checkpoint=path)
    assert same(longer, first.update(rows[300:]).sample(50))
    assert ob.load(path).n_rows == 400


def test_a_model_with_no_seed_takes_the_files_chains_over_its_own(tmp_path):
    first = Toy(seed=None).update(table()).sample(50, checkpoint=tmp_path / "run.npz")
    second = Toy(seed=None).update(table()).sample(80)
    assert same(second.sample(90, checkpoint=tmp_path / "run.npz"), first.sample(90))


def test_a_window_model_extends_only_a_file_that_it_can_vouch_for(tmp_path):
    path, rows = tmp_path / "run.npz", table(400)
    Toy(window=50).update(rows[:300]).save(path)
    with pytest.raises(ob.CheckpointError, match=r"ob\.load"):
        Toy(window=50).update(rows).sample(10, checkpoint=path)
    ob.load(path).update(rows[300:]).sample(10, checkpoint=path)
    assert ob.load(path).n_rows == 400


@pytest.mark.parametrize("time", [None, "t"])
def test_promise_8_a_window_holds_its_rows_and_no_others(time):
    rows, model = table(1500), Toy(window=20, time=time)
    for at, row in enumerate(rows.to_dict("records")):
        model.update(row)
        assert len(model.engine.state.stream.rows.buffer) <= 512
        if at % 7 == 0 and at > 1000:
            model.predict(row)
    inside = rows[-20:] if time is None else rows[rows.t > rows.t.max() - 20]
    held = ob.from_bytes(model.to_bytes()).engine.state.stream.rows
    assert np.array_equal(held.values[:, model.engine.encoder.response_slot()], inside.y)
    on_time = rows.index if time is None else rows.index[rows.t > rows.t.cummax() - 20]
    assert np.array_equal(on_time[held.positions - model.n_rows], inside.index)
    late = rows.index.difference(on_time)  # the clock is in doubt among the first rows
    assert (late >= 32).sum() <= model.n_dropped == 1500 - model.n_rows <= len(late)


def test_forecasts_lag_by_a_share_of_the_rows_and_no_more():
    rows, model, lags = table(3000), Toy(), []
    for row in rows.to_dict("records"):
        one = model.update(row).predict(row)
        lags.append(model.n_rows / model.engine.state.ensemble.snapshot.n_rows)
    assert max(lags) <= 1.05 and model.runs == 0 and model.refreshes < 400
    np.testing.assert_allclose(one, model.predict(rows[-1:]))
    design, estimate = least_squares(rows[: model.engine.state.ensemble.snapshot.n_rows])
    np.testing.assert_allclose(model.predict(rows[: len(design)]), design @ estimate, atol=1e-5)


def test_a_leap_in_event_time_refreshes_forecasts():
    rows = pd.DataFrame({"y": 0.0, "ts": pd.date_range("2020", periods=200, freq="h")})
    model = Toy("y ~ 1", time="ts", window=pd.Timedelta(days=30)).update(rows)
    model.predict(rows)
    model = ob.from_bytes(model.to_bytes()).update([{"y": 9.0, "ts": pd.Timestamp("2021")}] * 3)
    assert model.predict(rows)[0] == pytest.approx(9, abs=0.01)


@pytest.mark.parametrize("window", [None, 250])
def test_a_column_that_comes_late_was_zero_before(window):
    rows = table().assign(late=lambda rows: rows.x**2 * (rows.index >= 200))
    model = Toy(window=window).update(rows[:200]).sample(50)
    before = model.predict(rows)
    model.engine.extend(["y ~ x + g + late"])
    model = ob.from_bytes(model.to_bytes())
    assert model.predict(rows.iloc[0].to_dict()) == pytest.approx(before[0])
    with pytest.warns(ob.FitWarning, match="identify late"):
        model.summary()
    whole = Toy("y ~ x + g + late", window=window).update(rows)
    np.testing.assert_allclose(
        model.update(rows[200:]).engine.present()[1].mean, whole.engine.present()[1].mean, atol=1e-8
    )


def test_promise_10_one_level_too_many_is_refused_on_the_row_path():
    model = Toy().update(
        {"y": np.zeros(1000), "x": np.ones(1000), "g": [f"g{n}" for n in range(1000)]}
    )
    with pytest.raises(ob.DataError, match=r"\(1 \| g\)"):
        model.update({"y": 0.0, "x": 0.0, "g": "one more"})
    assert model.update({"y": 0.0, "x": 0.0, "g": "g1"}).n_rows == 1001


def test_a_bar_shows_only_when_asked(capsys):
    model = Toy().update(table()).sample(50)
    assert capsys.readouterr().err == ""
    model.sample(200, progress=True)
    assert "300/300" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options", [{"total_draws": 0}, {"total_draws": 2.5}, {"threads": 0}, {"max_seconds": -1}]
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ob.OptionError, match=next(iter(options))):
        Toy().update(table()).sample(**options)
