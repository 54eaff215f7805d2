-- A view of the customers as they are today.
select id, name, city, plan
from {{ smartlake_current(ref('customers_history')) }}
