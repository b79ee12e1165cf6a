"""The schema, the classes that are bound to it, and the migrations that lead to it."""

import ast
from pathlib import Path

import numpy as np
import pytest

import onlinebayes as ob
from onlinebayes import on_demand
from onlinebayes.checkpoint import migrations, schema
from onlinebayes.checkpoint.field_types import check_fields, field_tests
from onlinebayes.checkpoint.migrations.steps import becomes
from onlinebayes.checkpoint.objects import field_names
from onlinebayes.checkpoint.plain import Record, map_records
from onlinebayes.records import CLASSES

schema.RECORDS["sample"] = {
    "matrix": "float64[p + 1, p]",
    "parts": "list[int64[p]] | None",
    "names": "dict[count, tuple[str, 'a' | 'b']]",
    "law": "normal",
}
SOUND = {
    "matrix": np.zeros((3, 2)),
    "parts": [np.zeros(2, np.int64)],
    "names": {0: ("x", "a")},
    "law": ob.Normal(0, 1),
}


def test_each_kind_of_record_has_one_class_with_its_fields():
    declared = [kind for area in schema.AREAS for kind in area.RECORDS]
    on_demand.import_all()
    bound = [kind for kind, cls in CLASSES.items() if cls.__module__.startswith("onlinebayes.")]
    assert sorted(declared) == sorted([*bound, "model", "posterior"])
    for kind in bound:
        assert field_names(CLASSES[kind]) == tuple(field_tests(kind))


def test_schemas_and_migrations_import_nothing_of_the_models():
    """The formula language is public, so its parser is as lasting as the files."""
    allowed = "onlinebayes.checkpoint", "onlinebayes.design.formula", "onlinebayes.design.syntax"
    for package in (schema, migrations):
        for path in Path(package.__file__).parent.glob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("onlinebayes"):
                    assert node.module.startswith(allowed), path


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("matrix", np.zeros((2, 2))),
        ("matrix", np.zeros((3, 2), np.float32)),
        ("matrix", np.zeros(6)),
        ("parts", [np.zeros(3, np.int64)]),
        ("parts", ()),
        ("names", {-1: ("x", "a")}),
        ("names", {True: ("x", "a")}),
        ("names", {0: ("x", "c")}),
        ("names", {0: ("x",)}),
        ("law", ob.HalfCauchy(1)),
        ("stranger", 1),
    ],
)
def test_a_field_of_another_type_or_shape_is_named(name, value):
    check_fields("sample", SOUND)
    with pytest.raises(ob.CheckpointError, match=name):
        check_fields("sample", SOUND | {name: value})


def test_a_step_renames_adds_and_drops_and_leaves_the_old_tree_alone():
    old = {"formula": "y ~ x", "state": [Record("Old", {"a": 1, "b": 2, "c": 3})]}
    added = {"d": 4, "e": lambda record, tree: (record["c"], tree["formula"])}
    step = becomes("new", renamed={"a": "z"}, added=added, dropped=["c"])
    (new,) = map_records(old, lambda kind, fields: step(Record(kind, fields), old))["state"]
    assert (new.kind, new) == ("new", {"z": 1, "b": 2, "d": 4, "e": (3, "y ~ x")})
    assert old["state"] == [{"a": 1, "b": 2, "c": 3}]
