{# A subquery with the open version of each key. #}
{% macro smartlake_current(relation) -%}
  {{ return(adapter.smartlake_history('current', relation)) }}
{%- endmacro %}

{# A subquery with the versions that were valid at `timestamp`: an ISO date or time, or a SQL expression.
   With `known_at`, they are those that the history would have given at that time. #}
{% macro smartlake_as_of(relation, timestamp, known_at=none) -%}
  {{ return(adapter.smartlake_history('as_of', relation, timestamp, known_at)) }}
{%- endmacro %}

{# A join to the version of a history that was valid at `at`. `on` and `at` are SQL, and may use `alias`. #}
{% macro smartlake_join_as_of(relation, alias, on, at, join='left') -%}
  {{ return(adapter.smartlake_history('join_as_of', relation, alias, on, at, join)) }}
{%- endmacro %}

{# A subquery that joins histories by their unique keys, with a row for each time in which none of `columns` changes. #}
{% macro smartlake_timeline(histories, columns=none) -%}
  {%- set listed = histories if histories is sequence and histories is not mapping and histories is not string else [histories] -%}
  {{ return(adapter.smartlake_history('timeline', listed[0], listed[1:], columns)) }}
{%- endmacro %}
