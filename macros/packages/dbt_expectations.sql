{# These stand in for the package's own macros: see project/dbt_patches/package_macros.py. #}

{# The package's version for Spark ignores `is_raw` and `flags`, and takes an empty match for none. #}
{% macro smartlake__dbt_expectations__regexp_instr(source_value, regexp, position, occurrence, is_raw, flags) %}
  {{ return(adapter.smartlake_package('regexp_instr', source_value, regexp, position, occurrence, is_raw, flags)) }}
{% endmacro %}

{# The package's version for Spark is a window, which cannot stand beside a GROUP BY. #}
{% macro smartlake__dbt_expectations__quantile(field, quantile, partition) -%}
  percentile({{ field }}, {{ quantile }}){% if partition %} over (partition by {{ partition }}){% endif %}
{%- endmacro %}
