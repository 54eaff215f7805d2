{# The cross-database macros whose dbt-spark versions fail in ANSI mode or predate Spark 4. #}

{% macro smartlake__safe_cast(field, type) %}
  {#- A unit test's fixture gives an array, map or struct as a quoted expression. -#}
  {%- set is_expression = field is string and cast_from_string_unsupported_for(type) -%}
  try_cast({{ field.strip('"').strip("'") if is_expression else field }} as {{ type }})
{%- endmacro %}

{# In ANSI mode a bad date fails by itself. dbt-spark's check repeats its argument, 16 times where it nests. #}
{% macro smartlake__assert_not_null(function, arg) -%}
  {{ function }}({{ arg }})
{%- endmacro %}

{# dbt-spark's multiplies only the last term of `interval`, which spoils a date spine, and drops parts of a second. #}
{% macro smartlake__dateadd(datepart, interval, from_date_or_timestamp) -%}
  {%- set steps = {'year': (12, 'month'), 'quarter': (3, 'month'), 'month': (1, 'month'), 'week': (7, 'day'), 'day': (1, 'day')} -%}
  {%- set seconds = {'hour': '3600', 'minute': '60', 'second': '1', 'millisecond': '0.001', 'microsecond': '0.000001'} -%}
  {%- set part, start = datepart | lower, 'cast(' ~ from_date_or_timestamp ~ ' as timestamp)' -%}
  {%- if part in steps -%}
    timestampadd({{ steps[part][1] }}, cast(({{ interval }}) * {{ steps[part][0] }} as int), {{ start }})
  {%- elif part in seconds -%}
    ({{ start }} + ({{ interval }}) * interval '{{ seconds[part] }}' second)
  {%- else -%}
    {{ spark__dateadd(datepart, interval, from_date_or_timestamp) }}
  {%- endif -%}
{%- endmacro %}

{% macro smartlake__split_part(string_text, delimiter_text, part_number) -%}
  try_element_at(split({{ string_text }}, concat(r'\Q', {{ delimiter_text }}, r'\E')), {{ part_number or 1 }})
{%- endmacro %}

{% macro smartlake__listagg(measure, delimiter_text, order_by_clause, limit_num) -%}
  {%- if not order_by_clause -%}
    {{ spark__listagg(measure, delimiter_text, none, limit_num) }}
  {%- elif limit_num -%}
    {#- Spark has no ordered collect_list, so the values are joined by NUL and split again. -#}
    {%- set values = "split(listagg(" ~ measure ~ ", chr(0)) within group (" ~ order_by_clause ~ "), chr(0))" -%}
    array_join(slice({{ values }}, 1, {{ limit_num }}), {{ delimiter_text }})
  {%- else -%}
    listagg({{ measure }}, {{ delimiter_text }}) within group ({{ order_by_clause }})
  {%- endif -%}
{%- endmacro %}

{# EXPLAIN succeeds on an unknown table or column, and gives the error as its plan. #}
{% macro smartlake__validate_sql(sql) %}
  {% call statement('validate_sql', fetch_result=true) %}explain {{ sql }}{% endcall %}
  {% set result = load_result('validate_sql') %}
  {% set plan = result.table.columns[0].values() | join('\n') %}
  {% if plan.startswith('Error occurred during query planning') %}{% do exceptions.raise_database_error(plan) %}{% endif %}
  {{ return(result) }}
{% endmacro %}
