{# dbt's `functions`, as Spark's SQL functions. #}

{% macro smartlake__scalar_function_sql(target_relation) %}
  {% do adapter.smartlake_refuse_grants(config.get('grants')) %}
  {% set volatility = {'deterministic': 'DETERMINISTIC', 'non-deterministic': 'NOT DETERMINISTIC'} %}
  CREATE OR REPLACE FUNCTION {{ target_relation.render() }} ({{ formatted_scalar_function_args_sql() }})
  RETURNS {{ model.returns.data_type }} {{ volatility.get(model.config.get('volatility'), '') }}
  RETURN {{ model.compiled_code }}
{% endmacro %}

{% macro smartlake__formatted_scalar_function_args_sql() %}
  {%- for each in model.arguments -%}
    {{ adapter.quote(each.name) }} {{ each.data_type }}
    {%- if each.get('default_value') is not none %} DEFAULT {{ each.default_value }}{% endif %}
    {{- ', ' if not loop.last }}
  {%- endfor -%}
{% endmacro %}
