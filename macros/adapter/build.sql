{# What `table`, `view` and `seed` share, and the dbt macros that they override. #}

{% macro smartlake__before_build() %}
  {% do run_hooks(pre_hooks, inside_transaction=false) %}
  {% do run_hooks(pre_hooks, inside_transaction=true) %}
  {# Spark takes one statement at a time. #}
  {% if config.get('sql_header') %}{% do adapter.execute(config.get('sql_header')) %}{% endif %}
{% endmacro %}

{% macro smartlake__after_build(relation, existing) %}
  {% do apply_grants(relation, config.get('grants'), should_revoke(existing, full_refresh_mode=true)) %}
  {# A view gets its comments when it is created. #}
  {% if relation.is_table %}{% do persist_docs(relation, model) %}{% endif %}
  {% do run_hooks(post_hooks, inside_transaction=true) %}
  {% do run_hooks(post_hooks, inside_transaction=false) %}
  {{ return({'relations': [relation]}) }}
{% endmacro %}

{% macro _smartlake_replace_table(relation, query) %}
  {% set statement = get_create_table_as_sql(false, relation, query) %}
  {% do write(statement) %}
  {% if config.get('contract') and config.get('contract').enforced %}{% set query = get_select_subquery(query) %}{% endif %}
  {% do store_result('main', adapter.smartlake_replace_table(relation, statement, query, model)) %}
{% endmacro %}

{% macro smartlake__create_table_as(temporary, relation, compiled_code, language='sql') %}
  {% if temporary %}{{ return(create_temporary_view(relation, compiled_code)) }}{% endif %}
  {% if config.get('contract') and config.get('contract').enforced %}
    {% do get_assert_columns_equivalent(compiled_code) %}
    {% set compiled_code = get_select_subquery(compiled_code) %}
  {% endif %}
  {{ return(adapter.smartlake_table_sql(relation, compiled_code, model)) }}
{% endmacro %}

{% macro smartlake__create_view_as(relation, sql) %}
  {% if config.get('contract') and config.get('contract').enforced %}
    {% do get_assert_columns_equivalent(sql) %}
  {% endif %}
  {{ return(adapter.smartlake_view_sql(relation, adapter.smartlake_inline_sources(sql), model)) }}
{% endmacro %}

{# Constraints are checked as the rows are written: Delta cannot make a written column NOT NULL. #}
{% macro smartlake__persist_constraints(relation, model) %}{% endmacro %}

{% macro smartlake__alter_column_comment(relation, column_dict) %}
  {% do adapter.smartlake_comment_columns(relation, column_dict, config.get('file_format', 'delta') | lower == 'delta') %}
{% endmacro %}

{% macro smartlake__get_columns_in_relation(relation) %}
  {{ return(adapter.get_columns_in_relation(relation)) }}
{% endmacro %}

{% macro smartlake__create_schema(relation) %}
  {% do adapter.create_schema(relation) %}
{% endmacro %}

{# The `sql_header` has run by now, as a statement of its own. #}
{% macro smartlake__get_empty_subquery_sql(select_sql, select_sql_header=none) %}
  {{ default__get_empty_subquery_sql(select_sql) }}
{% endmacro %}
