{{ config(materialized='historize', unique_key='id') }}

-- A CSV's cells are text. Select the rows as they are now; historize works out what changed.
select cast(id as int) as id, name, city, plan
from {{ source('crm', 'customers') }}
