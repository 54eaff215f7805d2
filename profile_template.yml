# What `dbt init` asks, and the target that it writes.
fixed:
  type: smartlake
  read_only_sources: true
prompts:
  schema:
    hint: the schema that dbt builds in
    default: main
  path:
    hint: the lake's folder, relative to the project
    default: lake
  threads:
    hint: how many models run at once
    type: int
    default: 4
