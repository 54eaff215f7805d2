"""pyspark's private names are used in one module, and they still exist."""

import ast
import pkgutil
import re
from pathlib import Path

import pytest

from dbt_smartlake.engine.installation import spark_home
from dbt_smartlake.spark import _compat

CHECKOUT, COMPAT = Path(__file__).parents[2], Path(_compat.__file__)
#: Below `pyspark.sql.connect`.
NAMES = [
    "client:DefaultChannelBuilder.getDefault",
    "client:DefaultChannelBuilder.secure",
    "client:SparkConnectClient.add_artifacts",
    "client:SparkConnectClient.config",
    "client:SparkConnectClient.get_config_with_defaults",
    "client:SparkConnectClient.set_retry_policies",
    "client:SparkConnectClient.to_table_as_iterator",
    "client.retries:DefaultPolicy",
    "conf:RuntimeConf._set_all",
    "dataframe:DataFrame._explain_string",
    "dataframe:DataFrame._to_table",
    "expressions:CloudPickleSerializer",
    "plan:CloudPickleSerializer",
    "plan:SQL",
    "proto:ConfigRequest.Unset",
    "session:SparkSession.__del__",
    "session:SparkSession._active_session",
    "session:SparkSession._parse_ddl",
    "streaming.readwriter:CloudPickleSerializer",
]
#: Only an instance has these.
ATTRIBUTES = ["dataframe:DataFrame._plan"]
INTERNAL = re.compile(r"pyspark\.(serializers|sql\.connect\.(client|expressions|plan|proto|streaming))\b|pyspark.*\._")


@pytest.fixture(scope="module")
def private_names():
    code = "".join(path.read_text() for path in spark_home().glob("sql/**/*.py") if "proto" not in path.parts)
    return set(re.findall(r"(?:def |self\.|cls\.)(_[a-z]\w*)", code)) - {"_replace"}  # Public, in a namedtuple.


def private_uses(file, private_names):
    """An attribute that the module itself defines or assigns is its own."""
    nodes = list(ast.walk(ast.parse(file.read_text())))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    used = {node.attr for node in attributes if ast.unparse(node.value) not in ("self", "cls", "super()")}
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    imported = {f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for node in imports for alias in node.names}
    clients = {ast.unparse(node) for node in attributes if ast.unparse(node).endswith("spark.client")}
    return (used - own) & private_names | set(filter(INTERNAL.match, imported)) | clients


@pytest.mark.parametrize("name", NAMES)
def test_a_private_name_still_exists(name):
    assert pkgutil.resolve_name(f"pyspark.sql.connect.{name}") is not None


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_private_attribute_is_still_set(name):
    owner, _, attribute = name.rpartition(".")
    assert attribute in pkgutil.resolve_name(f"pyspark.sql.connect.{owner}").__init__.__code__.co_names


def test_the_list_has_every_private_attribute_in_use(private_names):
    used = {name for name in private_uses(COMPAT, private_names) if name.startswith("_")}
    assert used == {name.rpartition(".")[2] for name in NAMES + ATTRIBUTES if re.search(r"\._[a-z]", name)}


def test_no_other_module_uses_one(private_names):
    files = [file for folder in ("adapter", "dbt") for file in (CHECKOUT / folder).rglob("*.py") if file != COMPAT]
    assert {file: found for file in files if (found := private_uses(file, private_names))} == {}
