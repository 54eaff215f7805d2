"""The dbt plugin: glue between dbt and the `dbt_smartlake` library."""

from dbt.adapters.base.plugin import AdapterPlugin
from dbt.adapters.smartlake.credentials import SmartlakeCredentials
from dbt.adapters.smartlake.impl import SmartlakeAdapter
from dbt.include.smartlake import PACKAGE_PATH

Plugin = AdapterPlugin(
    adapter=SmartlakeAdapter,  # type: ignore[arg-type]
    credentials=SmartlakeCredentials,
    include_path=PACKAGE_PATH,
    dependencies=["spark"],
    project_name="dbt_smartlake",
)
