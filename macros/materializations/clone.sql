{% materialization clone, adapter='smartlake' %}
  {% set existing = adapter.smartlake_existing(this) %}
  {% set original = load_cached_relation(defer_relation) if defer_relation else none %}
  {% if original is none %}
    {% do log('There is no relation to clone for ' ~ model.unique_id, info=true) %}
    {{ return({'relations': []}) }}
  {% elif existing is not none and not flags.FULL_REFRESH %}
    {% do log('Relation ' ~ existing ~ ' already exists', info=true) %}
    {{ return({'relations': []}) }}
  {% endif %}

  {% set kind = adapter.smartlake_clone_kind(this, original, model) %}
  {% if kind is none %}
    {% do log('Target and state are the same table, skipping clone for relation: ' ~ this) %}
    {{ return({'relations': []}) }}
  {% elif kind == 'view' or not can_clone_table() %}
    {# dbt has made the model's `sql` a query of the original. #}
    {{ return(materialization_view_smartlake()) }}
  {% endif %}
  {% do store_result('main', adapter.smartlake_clone(this, original, model)) %}
  {{ return({'relations': [this.incorporate(type='table')]}) }}
{% endmaterialization %}
