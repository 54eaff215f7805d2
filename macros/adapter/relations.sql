{# dbt's macros that alter a relation, for hooks, packages and custom materializations. #}

{% macro smartlake__apply_grants(relation, grant_config, should_revoke) %}
  {% do adapter.smartlake_refuse_grants(grant_config) %}
{% endmacro %}

{# `render` gives the name alone, which under --empty and --sample a ref's text is not. #}
{% macro smartlake__alter_column_type(relation, column_name, new_column_type) %}
  {% call statement('alter_column_type') %}
    alter table {{ relation.render() }} alter column {{ adapter.quote(column_name.strip('`')) }} type {{ new_column_type }}
  {% endcall %}
{% endmacro %}

{% macro smartlake__alter_relation_add_remove_columns(relation, add_columns, remove_columns) %}
  {% if add_columns %}{% do spark__alter_relation_add_remove_columns(relation, add_columns, none) %}{% endif %}
  {% if remove_columns %}{% do adapter.smartlake_builtin('columns.drop', relation, model, remove_columns | map(attribute='name') | list) %}{% endif %}
{% endmacro %}

{# dbt-spark's would leave every model without a catalog. #}
{% macro smartlake__generate_database_name(custom_database_name=none, node=none) %}
  {{ return(custom_database_name or target.database) }}
{% endmacro %}
