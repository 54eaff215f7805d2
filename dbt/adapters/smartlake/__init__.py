"""The dbt plugin: glue between dbt and the `dbt_smartlake` library."""

import gc

from dbt.adapters.base.plugin import AdapterPlugin
from dbt.adapters.smartlake.credentials import SmartlakeCredentials
from dbt.adapters.smartlake.impl import SmartlakeAdapter
from dbt.include.smartlake import PACKAGE_PATH

# dbt's modules live as long as the process, so the collector would search them in vain, many times in each parse.
gc.freeze()

Plugin = AdapterPlugin(
    adapter=SmartlakeAdapter,  # type: ignore[arg-type]
    credentials=SmartlakeCredentials,
    include_path=PACKAGE_PATH,
    dependencies=["spark"],
    project_name="dbt_smartlake",
)
