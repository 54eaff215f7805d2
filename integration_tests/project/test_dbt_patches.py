"""dbt may change its private names in any release, so all uses of them are in project/dbt_patches/."""

import ast
import importlib
import inspect
from functools import reduce
from pathlib import Path

import pytest
from dbt.adapters import smartlake

import dbt_smartlake

LIBRARY, PLUGIN = Path(dbt_smartlake.__file__).parent, Path(smartlake.__file__).parent
PATCHES = LIBRARY / "project" / "dbt_patches"
#: What is replaced or overridden, with the first parameters that the patch relies on.
PATCHED = {
    "dbt.adapters.factory:AdapterContainer.register_adapter": ["self", "config"],
    "dbt.parser.base:ConfiguredParser._update_node_relation_name": ["self", "node"],
    "dbt.compilation:Linker.link_graph": ["self", "manifest"],
    "dbt.context.providers:BaseDatabaseWrapper.dispatch": ["self", "macro_name", "macro_namespace", "packages"],
    "dbt.graph.selector:NodeSelector.get_selected": ["self", "spec"],
    "dbt.task.run:RunTask._runtime_initialize": ["self"],
    "dbt.task.run:RunTask.after_run": ["self", "adapter", "results"],
    "dbt.parser.read_files:load_seed_source_file": ["match", "project_name"],
    "dbt.adapters.spark.impl:SparkConfig._merge_dicts": ["src", "data"],
    "dbt.adapters.spark.relation:SparkRelation._render_event_time_filtered": ["self", "event_time_filter"],
    "dbt.adapters.spark.relation:SparkRelation._is_exactish_match": ["self", "field", "value"],
}
#: dbt's guide for adapters tells them to supply these.
HOOKS = {"_connection_keys", "_message"}
BASES = (
    "dbt.adapters.spark.impl:SparkAdapter",
    "dbt.adapters.spark.impl:SparkConfig",
    "dbt.adapters.spark.relation:SparkRelation",
    "dbt.adapters.spark.column:SparkColumn",
    "dbt.adapters.base.connections:BaseConnectionManager",
    "dbt.adapters.contracts.connection:Credentials",
)


def resolved(path):
    module, name = path.split(":")
    return reduce(getattr, name.split("."), importlib.import_module(module))


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


def is_dbts(module):
    return module.partition(".")[0] in ("dbt", "dbt_common") and not module.startswith("dbt.adapters.smartlake")


def private_names_of_bases():
    """Their methods, and what those keep on `self`."""
    classes = {each for base in BASES for each in resolved(base).__mro__ if is_dbts(each.__module__)}
    trees = [ast.parse(inspect.getsource(each)) for each in classes]
    kept = {node.attr for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    return set(filter(is_private, kept.union(*map(vars, classes)))) - HOOKS


def uses(path, inherited):
    """The private names of dbt that a file imports, reads or overrides, and the names that it replaces."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and is_dbts(node.module or "")]
    imported = {each.asname or each.name for node in imports for each in node.names}
    found = {each.name for node in imports for each in node.names if is_private(each.name)}
    for node in nodes:
        if isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            replaces = isinstance(node.ctx, ast.Store) and owner.partition(".")[0] in imported
            foreign = node.attr in inherited if owner in ("self", "cls", "super()") else is_private(node.attr)
            if replaces or foreign:
                found.add(node.attr)
        elif isinstance(node, ast.ClassDef) and node.bases:
            defined = [each.name for each in node.body if isinstance(each, ast.FunctionDef)]
            defined += [ast.unparse(each.targets[0]) for each in node.body if isinstance(each, ast.Assign)]
            found |= inherited.intersection(defined)
    return found


@pytest.fixture(scope="module")
def found():
    """By file. The import rules keep dbt out of the rest of the library."""
    inherited = private_names_of_bases()
    return {path: uses(path, inherited) for folder in (PLUGIN, LIBRARY / "project") for path in folder.rglob("*.py")}


@pytest.mark.parametrize(("path", "parameters"), PATCHED.items())
def test_what_is_patched_is_still_there(path, parameters):
    assert list(inspect.signature(resolved(path)).parameters)[: len(parameters)] == parameters


def test_a_task_still_keeps_its_nodes_where_a_resumed_run_looks_for_them():
    assert "self._flattened_nodes" in inspect.getsource(resolved("dbt.task.runnable:GraphRunnableTask"))


def test_every_patch_is_listed_here(found):
    listed = {path.rpartition(":")[2].rpartition(".")[2] for path in PATCHED} | {"_flattened_nodes"}
    assert set().union(*(names for path, names in found.items() if path.parent == PATCHES)) == listed


def test_no_other_module_patches_dbt_or_uses_a_private_name(found):
    assert {path.name: names for path, names in found.items() if names and path.parent != PATCHES} == {}
