{% materialization view, adapter='smartlake' %}
  {% set relation = this.incorporate(type='view') %}
  {% set existing = load_cached_relation(this) %}
  {% do smartlake__before_build() %}

  {% if existing is not none and not existing.is_view %}
    {# The table goes only once Spark has accepted the view under another name. #}
    {% set trial = relation.incorporate(path={'identifier': relation.identifier ~ '__dbt_tmp'}) %}
    {% do adapter.execute(get_create_view_as_sql(trial, sql)) %}
    {% do adapter.execute('drop view ' ~ trial) %}
    {% do adapter.drop_relation(existing) %}
  {% endif %}
  {% set create = get_create_view_as_sql(relation, sql) %}
  {% if relation.database %}{% do adapter.smartlake_builtin('view.make_way', relation, model, adapter.smartlake_inline_sources(sql)) %}{% endif %}
  {% call statement('main') %}{{ create }}{% endcall %}

  {{ return(smartlake__after_build(relation, existing)) }}
{% endmaterialization %}
