{% materialization incremental, adapter='smartlake', supported_languages=['sql', 'python'] %}
  {% set relation = this.incorporate(type='table') %}
  {% set existing = load_cached_relation(this) %}
  {% do adapter.smartlake_check_incremental(model) %}
  {% do smartlake__before_build() %}

  {% set query = _smartlake_model_query(compiled_code) %}
  {% if query is none %}{{ return(_smartlake_after_no_data()) }}{% endif %}
  {% set rebuilds = existing is none or existing.is_view or should_full_refresh() %}
  {% set spared = adapter.smartlake_spare(relation, query, model, rebuilds) %}
  {% if (spared is not none or not rebuilds) and config.get('contract') and config.get('contract').enforced %}
    {% do get_assert_columns_equivalent(query) %}
  {% endif %}
  {% if spared is not none %}
    {% do store_result('main', spared) %}
    {{ return(_smartlake_after_no_data()) }}
  {% elif rebuilds %}
    {% do adapter.smartlake_check_first_build(relation, query, model, should_full_refresh()) %}
    {% do _smartlake_replace_table(relation, query) %}
  {% else %}
    {% set result = adapter.smartlake_increment(relation, query, model) %}
    {% do write(result.statement) %}
    {% do store_result('main', result.response) %}
  {% endif %}

  {{ return(smartlake__after_build(relation, existing)) }}
{% endmaterialization %}
