"""Kinds of term that the library has never heard of, defined here through the protocol alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import onlinebayes as ob
from onlinebayes.design import formula, terms
from onlinebayes.design.basis import Basis
from onlinebayes.design.cautions import cautions
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.term_names import term_name
from onlinebayes.design.terms.arguments import call_of, read_factor, read_options
from onlinebayes.design.terms.axes import read_axis
from onlinebayes.design.terms.tensor import TensorTerm


@dataclass(frozen=True)
class Sheet(TensorTerm):
    """`sheet(x, z)`: a tensor product, with an sd for bending in x alone and one for the rest."""

    name: str
    sides: tuple
    by: object

    @classmethod
    def read(cls, reader, node):
        source = reader.source
        if not (call := call_of(source, node, "sheet")):
            return []
        options = read_options(source, call, 2, ("k", "by", "range", "period"))
        sides = tuple(read_axis(source, call, each, options, 5) for each in call.args)
        by = read_factor(source, options["by"]) if "by" in options else None
        return [cls(f"sheet({sides[0].x.name}, {sides[1].x.name})", sides, by)]

    @property
    def axes(self):
        return self.sides

    def wiggles(self, splines):
        first, second = splines
        straight = np.column_stack([np.ones(second.size), second.line][: 2 - second.periodic])
        return {
            f"{self.name}:first": np.kron(first.wiggles, straight),
            f"{self.name}:rest": np.kron(np.eye(first.size), second.wiggles),
        }


@pytest.fixture(autouse=True)
def registered():
    after_smooths = terms.KINDS.index(terms.Smooth) + 1
    terms.KINDS[after_smooths:after_smooths] = [Sheet]
    yield
    del terms.KINDS[after_smooths]
    formula._parse.cache_clear()


def frame(n, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.random((n, 3)), columns=["x", "z", "t"])
    rows = rows.assign(w=rng.normal(1, 0.5, n), g=rng.choice(list("cab"), n))
    rows = rows.assign(h=rng.choice(list("vu"), n))
    surface = np.sin(3 * rows.x) * np.cos(3 * rows.z)
    rows = rows.assign(truth=1.5 + surface + 0.5 * rows.w * np.sin(6 * rows.t))
    return rows.assign(
        y=rng.negative_binomial(10, 10 / (10 + np.exp(rows.truth))),
        v=rows.truth + rng.normal(0, 0.3, n),
    )


def design(text, batch):
    encoder = Encoder([formula.parse(f"y ~ {text}")])
    rows, _ = encoder.read(batch)
    layout = Layout.start(encoder).grow(rows)
    return Basis(layout, layout.gram(rows), encoder), rows


def naive_columns(layout, rows):
    """Each row's Kronecker product of indicators, numbers and B-splines."""
    blocks = []
    for block in layout.columns:
        parts = [rows[:, [slot]] == np.arange(layout.counts[slot]) for slot in block.factors]
        parts += [rows[:, [slot]] - layout.origin[slot] for slot in block.numerics]
        for curve in (layout.curves[place] for place in block.curves):
            spline, x = curve.spline, rows[:, curve.slot]
            if spline.periodic:
                part = np.zeros((len(x), spline.size))
                piece, u = np.divmod(x / spline.knots[1], 1)
                cubics = [(1 - u) ** 3, 3 * u**3 - 6 * u**2 + 4, 3 * (u + u**2 - u**3) + 1, u**3]
                for j, cubic in enumerate(cubics):
                    part[np.arange(len(x)), (piece.astype(int) + j) % spline.size] = cubic / 6
            parts.append(part if spline.periodic else spline._matrix(x))
        product = np.ones((len(rows), 1))
        for part in parts:
            product = (product[:, :, None] * part[:, None, :]).reshape(len(rows), -1)
        blocks.append(product)
    return np.concatenate(blocks, axis=1)


FORMULAS = [
    "sheet(x, z) + w:s(t, k=6)",
    "x + s(z, k=6) + w:sheet(x, z, by=g, k=4)",
    "w:g + w:t:g:h:s(x, k=5)",
    "x:g + g:h:s(x, k=5)",
]


@pytest.mark.parametrize("text", [*FORMULAS, "w:sheet(x, z, period=0.3, by=h)"])
def test_the_plan_multiplies_factors_numbers_and_splines(text):
    basis, rows = design(text, frame(300))
    layout = basis.layout
    found = layout.multiply(rows, np.eye(layout.size))
    np.testing.assert_allclose(found, naive_columns(layout, rows), atol=1e-12)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        (FORMULAS[0], "x**3 * z**2 + w * t**3"),
        (FORMULAS[1], "z**2 + w * x**2 * z**3 * (g == 'b')"),
        (FORMULAS[2], "w * t * x**3 * (g == 'a') * (h == 'u')"),
        (FORMULAS[3], "x**3 * (g == 'a') * (h == 'u') + x * (h == 'v')"),
    ],
)
def test_gamma_spans_the_terms_once(text, function):
    batch = frame(1000)
    basis, rows = design(text, batch)
    matrix, wanted = basis.matrix(rows), batch.eval(function).to_numpy()
    gamma, _, rank, _ = np.linalg.lstsq(matrix, wanted)
    inside = ~basis.layout.curves[0].outside(rows[:, basis.layout.curves[0].slot])
    assert inside.all() and rank == basis.size and basis.unidentified() == []
    np.testing.assert_allclose(matrix @ gamma, wanted, atol=1e-7)
    for block in basis.blocks:
        moved = np.flatnonzero(basis.transform[:, block.start : block.stop].any(axis=1))
        assert block.stored.start <= moved[0] and moved[-1] < block.stored.stop


def test_the_prior_ignores_units_and_the_order_of_rows():
    batch = frame(300)
    moved = batch.assign(x=batch.x * 3600 + 1e6, w=batch.w * 1e-6)[::-1]
    first, second = (b.matrix(rows) for b, rows in (design(FORMULAS[0], d) for d in (batch, moved)))
    np.testing.assert_allclose(first @ first.T, (second @ second.T)[::-1, ::-1], atol=1e-6)


@pytest.mark.parametrize("text", FORMULAS[:2])
def test_statistics_and_gamma_carry_over_as_knots_and_levels_grow(text):
    batch = frame(6000)
    batch.loc[:2000, "g"] = batch.g.replace("b", "a")
    batch.loc[2000:, ["x", "z", "t"]] *= 3
    batch.loc[1024:1999, ["x", "z", "t"]] = 0.5  # so that no stray value moves an end knot
    new, rows = design(text, batch)
    layout = Layout.start(new.encoder).grow(rows[:1024])
    old = Basis(layout, layout.gram(rows[:1024]), new.encoder)
    assert all(
        a.spline.size < b.spline.size for a, b in zip(layout.curves, new.layout.curves, strict=True)
    )
    move = layout.transfer(new.layout)
    np.testing.assert_allclose(move.T @ old.gram @ move, new.layout.gram(rows[:1024]), atol=1e-7)

    same = Basis(layout, layout.gram(rows[:1900]), new.encoder)
    gamma = np.random.default_rng(0).normal(size=old.size)
    carried = same.matrix(rows[:1024]) @ same.carry(old) @ gamma
    np.testing.assert_allclose(carried, old.matrix(rows[:1024]) @ gamma, atol=0.01)


def test_statistics_move_to_another_shards_origin():
    basis, rows = design("w:sheet(x, z, range=(0, 1))", frame(400))
    shard = Layout.start(basis.encoder).grow(rows[200:])
    move = shard.transfer(basis.layout)
    moved = move.T @ shard.gram(rows[200:]) @ move
    np.testing.assert_allclose(moved, basis.layout.gram(rows[200:]), atol=1e-9)


def test_a_new_kind_has_names_cautions_and_a_grid():
    basis, _ = design("w:sheet(x, z, by=h, range=(0, 0.5))", frame(300))
    (term,) = basis.formula.terms[1:]
    assert term_name(basis.formula, "w : sheet(x,z)") == term.name
    assert [block.name for block in basis.blocks[:2]] == [
        "sd(w:sheet(x, z):first[u])",
        "sd(w:sheet(x, z):rest[u])",
    ]
    assert ["cannot bend" in each for each in cautions(basis)] == [True, True]
    (x, z), labels, rows = term.grid(basis)
    assert labels == ["x", "z"] and list(rows) == ["u", "v"]
    table = {"x": np.repeat(x, len(z)), "z": np.tile(z, len(x))}
    expected = basis.encoder.read_features(pd.DataFrame(table).assign(w=1.0, h="v"))
    np.testing.assert_array_equal(rows["v"], expected)


def widening(n):
    """Rows whose ranges grow after the first knots are placed."""
    rows = frame(n)
    early = rows[(rows[["x", "z", "t"]] < 0.7).all(axis=1)].index[:1200]
    return pd.concat([rows.loc[early], rows.drop(early)], ignore_index=True)


def error(predicted, truth):
    return np.sqrt(np.mean((np.ravel(predicted) - truth) ** 2))


def test_counts_fit_stream_save_and_merge(tmp_path):
    text = "y ~ sheet(x, z) + w:s(t, k=8)"
    rows, new = widening(20_000), frame(500, seed=1)
    whole = ob.NegativeBinomialRegression(text).update(rows)
    stream = ob.NegativeBinomialRegression(text)
    for start in range(0, len(rows), 2000):
        stream.update(rows[start : start + 2000]).predict(new)
    stream.save(tmp_path / "model.npz")
    stream = ob.load(tmp_path / "model.npz")
    assert error(np.log(whole.predict(new)), new.truth) < 0.06
    assert error(np.log(stream.predict(new)), np.log(whole.predict(new))) < 0.02
    assert {"sd(sheet(x, z):first)", "sd(sheet(x, z):rest)"} < set(stream.summary().index)
    (curve,) = (axis for axis in stream.plot().axes if axis.get_title() == "w:s(t)")
    t, drawn = curve.lines[0].get_data()
    assert error(drawn, 0.5 * np.sin(6 * t)) < 0.06

    text = "y ~ sheet(x, z, range=(0, 1)) + w:s(t, k=8, range=(0, 1))"
    rows = frame(20_000)
    whole = ob.NegativeBinomialRegression(text).update(rows)
    shards = [ob.NegativeBinomialRegression(text).update(rows[part::2]) for part in range(2)]
    assert error(np.log(ob.merge(shards).predict(new)), np.log(whole.predict(new))) < 0.02


def test_quantiles_fit_and_stream():
    rows, new = widening(5000), frame(500, seed=1)
    model = ob.QuantileRegression("v ~ sheet(x, z) + w:s(t, k=8)", quantiles=0.5, seed=0)
    model.update(rows[:1200]).predict(new)
    assert error(model.update(rows[1200:]).predict(new), new.truth) < 0.06
    assert np.isfinite(model.predict({"x": 0.5, "z": 0.5, "t": 0.5, "w": 1.0})).all()


def test_a_system_of_equations_fits_and_streams():
    rows, new = widening(5000), frame(500, seed=1)
    model = ob.SUR(["v ~ sheet(x, z) + w:s(t, k=8)", "y ~ x"], errors="normal", seed=0)
    model.update(rows[:1200]).update(rows[1200:])
    assert error(np.asarray(model.predict(new))[:, 0], new.truth) < 0.06
