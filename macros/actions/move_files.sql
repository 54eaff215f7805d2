{% macro _smartlake_move_files() %}
  {{ run_hooks(pre_hooks) }}
  {% set result = adapter.smartlake_move_files(model.unique_id, compiled_code, should_full_refresh()) %}
  {% do write(result.statements) %}
  {% do store_result('main', response=result.response) %}
  {{ run_hooks(post_hooks) }}
  {{ return({'relations': [this.incorporate(type='table')]}) }}
{% endmacro %}
