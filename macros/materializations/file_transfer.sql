{% materialization file_transfer, adapter='smartlake' %}
  {{ return(_smartlake_move_files()) }}
{% endmaterialization %}
