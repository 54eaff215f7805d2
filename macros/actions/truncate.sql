{# Deletes what the truncate model of that name deletes. With `dry_run`, only says what that is. #}
{% macro smartlake_truncate(model=none, dry_run=false) -%}
  {% do adapter.smartlake_truncate(model, dry_run) %}
{%- endmacro %}

{# Fails on any row; on a truncate model, on any row in its partitions. #}
{% test smartlake_is_empty(model) %}
  {{ adapter.smartlake_rows_left(model) }}
{% endtest %}
