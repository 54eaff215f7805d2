{% materialization deduplicate, adapter='smartlake', supported_languages=['sql', 'python'] %}
  {{ return(_smartlake_run_action()) }}
{% endmaterialization %}
