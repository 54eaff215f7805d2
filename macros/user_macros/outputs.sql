{# The table of one output of a `transform` model, which is given by its name or as a ref. #}
{% macro smartlake_output(model, name) %}
  {% set relation = ref(model) if model is string else model %}
  {% if not execute %}{{ return(relation) }}{% endif %}
  {{ return(relation.incorporate(path={'identifier': adapter.smartlake_output_name(relation, name)})) }}
{% endmacro %}

{# The table of the rows that a model's row checks have quarantined. #}
{% macro smartlake_quarantine(relation) -%}
  {{ return(relation.incorporate(path={'identifier': relation.identifier ~ '__quarantine'})) }}
{%- endmacro %}
