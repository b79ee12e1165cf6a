"""Kernels free what they allocate."""

import ast
from pathlib import Path

import onlinebayes

COUNTING = {"kernel", "subroutine"}
UNCOUNTED = {"leaf", "inline", "leaf_kernel"}
SCALARS = {"None", "bool", "int", "float", "tuple"}


def functions_with(decorators, tree):
    for node in ast.walk(tree):
        if decorators & {ast.unparse(each) for each in getattr(node, "decorator_list", ())}:
            yield node


def names_in(node):
    found = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    return found | {each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)}


def returning_arrays(tree):
    functions = functions_with(COUNTING | {"spliced"}, tree)
    return {each.name for each in functions if names_in(each.returns) - SCALARS}


def test_a_function_that_counts_no_references_is_handed_no_array():
    """It would leak the array at every call, which is every sweep of a chain."""
    files = Path(onlinebayes.__file__).parent.rglob("*.py")
    trees = [ast.parse(text) for file in files if "jit import" in (text := file.read_text("utf-8"))]
    public = {name for tree in trees for name in returning_arrays(tree) if name[0] != "_"}
    assert "draw_precisions" in public
    leaks = []
    for tree in trees:
        sources = public | returning_arrays(tree)
        for function in functions_with(UNCOUNTED, tree):
            calls = [each for each in ast.walk(function) if isinstance(each, ast.Call)]
            called = {ast.unparse(each.func).rpartition(".")[2] for each in calls}
            leaks += [(function.name, name) for name in called & sources]
    assert not leaks
