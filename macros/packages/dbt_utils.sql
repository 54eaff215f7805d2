{# These stand in for the package's own macros: see project/dbt_patches/package_macros.py. #}

{# The package's natural join loses every row that holds a NULL. #}
{% macro smartlake__dbt_utils__deduplicate(relation, partition_by, order_by) -%}
  select * except (_smartlake_row)
  from (
    select *, row_number() over (partition by {{ partition_by }} order by {{ order_by }}) as _smartlake_row
    from {{ relation }}
  ) as numbered
  where _smartlake_row = 1
{%- endmacro %}

{# Spark has no information_schema. #}
{% macro smartlake__dbt_utils__get_tables_by_pattern_sql(schema_pattern, table_pattern, exclude='', database=target.database) %}
  {{ return(adapter.smartlake_package('tables', schema_pattern, table_pattern, exclude, database)) }}
{% endmacro %}

{# The default of `cast_to` is varchar, which Spark takes only with a length. #}
{% macro smartlake__dbt_utils__unpivot(relation, cast_to) %}
  {{ return(dbt_utils.default__unpivot(relation, 'string' if cast_to | lower == 'varchar' else cast_to, *varargs)) }}
{% endmacro %}
