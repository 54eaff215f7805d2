{# A subquery with the open version of each key. #}
{% macro smartlake_current(relation) -%}
  {{ return(adapter.smartlake_current(relation)) }}
{%- endmacro %}

{# A subquery with the versions that were valid at `timestamp`: an ISO date or time, or a SQL expression. #}
{% macro smartlake_as_of(relation, timestamp) -%}
  {{ return(adapter.smartlake_as_of(relation, timestamp)) }}
{%- endmacro %}

{# Fails on overlapping versions, a second open version of a key, and empty intervals. #}
{% test smartlake_valid_history(model) %}
  {{ adapter.smartlake_history_faults(model) }}
{% endtest %}

{# A join to the version of a history that was valid at `at`. `on` and `at` are SQL, and may use `alias`. #}
{% macro smartlake_join_as_of(relation, alias, on, at, join='left') -%}
  {{ return(adapter.smartlake_join_as_of(relation, alias, on, at, join)) }}
{%- endmacro %}
