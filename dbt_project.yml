name: dbt_smartlake
version: "0.1.0"
config-version: 2
macro-paths: ["macros"]
