"""A dbt node as the library's model. dbt's runs and the `smartlake` commands all get theirs here."""

from __future__ import annotations

import ast
import json
from dataclasses import replace
from typing import Any

from dbt_smartlake.checks.contract import constraints_of
from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.materializations.transform import OutputsConfig, output_table
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.pipeline.message_models import with_implied_config
from dbt_smartlake.pipeline.model import Contract, Model
from dbt_smartlake.project.manifest import Nodes, config_of, relation_of
from dbt_smartlake.project.own_keys import check_node_keys, check_python_materialized
from dbt_smartlake.project.runs import with_named_inputs
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.sql.rewrite import relations


def model_of(nodes: Nodes, node: Any, code: str) -> Model:
    """`code` is the node's, compiled. A config key that would have no effect is refused."""
    check_node_keys(node, nodes)
    kind, config = node.config.materialized, config_of(node)
    if node.language == "python":
        check_python_materialized(node, nodes)
        if meta := config.get("meta"):
            # It can read all of its meta, so a change there must change its fingerprint.
            code += f"\n# {json.dumps(meta, default=str)}"
    else:
        code = with_named_inputs(code)
    if kind == "transform":
        _check_output_names(nodes, node)
    model = Model(
        node.name,
        relation_of(node),
        kind,
        code,
        config,
        tuple(nodes.inputs(node)),
        str(node.language),
        node.original_file_path,
        node.description,
        {name: column.description for name, column in node.columns.items() if column.description},
        _contract(node),
        nodes.streams if kind == "stream" else frozenset(),
    )
    return with_implied_config(_with_outputs_as_inputs(nodes, model))


def _contract(node: Any) -> Contract | None:
    if not node.config.contract.enforced:
        return None
    if untyped := [name for name, column in node.columns.items() if not column.data_type]:
        raise ConfigError(f"{node.name}: the enforced contract gives no data_type for {', '.join(untyped)}. Add it.")
    types = {name: column.data_type for name, column in node.columns.items()}
    return Contract(types, constraints_of(node.to_dict(omit_none=True)))


def _check_output_names(nodes: Nodes, transform: Any) -> None:
    taken = {relation_of(node).key: node for node in nodes.manifest.nodes.values() if node.is_refable}
    for name in pick_config(OutputsConfig, config_of(transform)).outputs:
        if node := taken.get(output_table(relation_of(transform), name).key):
            raise ConfigError(
                f"{transform.name}: Its output {name} and {node.name} are both named {relation_of(node)}. Rename one."
            )


def _with_outputs_as_inputs(nodes: Nodes, model: Model) -> Model:
    """dbt knows only that the model depends on a `transform`. Execution modes must know which table it reads."""
    inputs: list[Input] = []
    for source in model.inputs:
        node = nodes.built_anywhere_by(source.relation)
        if node is None or node.config.materialized != "transform":
            inputs.append(source)
            continue
        names = pick_config(OutputsConfig, config_of(node)).outputs
        tables = {name: output_table(source.relation, name) for name in names}
        named = _python_refs(model.code, source) if model.language == "python" else relations(model.code)
        read = {name.key for name in named}
        outputs = [Input(f"{source.name}__{name}", table) for name, table in tables.items() if table.key in read]
        inputs += [source, *outputs] if source.relation.key in read or not outputs else outputs
    return replace(model, inputs=tuple(inputs))


def _python_refs(code: str, source: Input) -> list[TableName]:
    found = []
    for call in (each for each in ast.walk(ast.parse(code)) if isinstance(each, ast.Call)):
        if ast.unparse(call.func) == "dbt.ref" and call.args and getattr(call.args[-1], "value", None) == source.name:
            output = next((getattr(each.value, "value", None) for each in call.keywords if each.arg == "output"), None)
            found.append(output_table(source.relation, output) if output else source.relation)
    return found
