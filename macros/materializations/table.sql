{% materialization table, adapter='smartlake' %}
  {% set relation = this.incorporate(type='table') %}
  {% set existing = load_cached_relation(this) %}
  {% do smartlake__before_build() %}

  {% set statement = get_create_table_as_sql(false, relation, sql) %}
  {% do write(statement) %}
  {% do store_result('main', adapter.smartlake_replace_table(relation, statement)) %}

  {{ return(smartlake__after_build(relation, existing)) }}
{% endmaterialization %}
