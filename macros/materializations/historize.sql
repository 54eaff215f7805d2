{% materialization historize, adapter='smartlake' %}
  {{ return(_smartlake_run_action()) }}
{% endmaterialization %}
