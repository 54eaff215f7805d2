-- The check stops a cut-off extract before it closes most customers.
{{ config(
    materialized='historize',
    unique_key='id',
    metrics_fail_condition="key = 'pct_deleted' and value > 50"
) }}

-- A CSV's cells are text. Select the rows as they are now; historize works out what changed.
select cast(id as int) as id, name, city, plan
from {{ source('crm', 'customers') }}
