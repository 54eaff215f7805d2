{# The whole of every action's materialization. The work is done in Python. #}
{% macro _smartlake_run_action() %}
  {{ run_hooks(pre_hooks) }}
  {% set result = adapter.smartlake_run_action(model.unique_id, compiled_code, should_full_refresh()) %}
  {% do write(result.statements) %}
  {% do store_result('main', response=result.response) %}
  {{ run_hooks(post_hooks) }}
  {{ return({'relations': [this.incorporate(type='table')]}) }}
{% endmacro %}
