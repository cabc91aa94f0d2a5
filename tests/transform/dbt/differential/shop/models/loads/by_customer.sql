{{ config(materialized='incremental', unique_key='order_id', full_refresh=var('afresh') or none) }}
select o.id as order_id, o.amount, c.email, o._dlt_load_id
from {{ source('raw', 'orders') }} o join {{ source('raw', 'customers') }} c on c.id = o.customer_id
where {{ dlt_new_loads('raw', 'o._dlt_load_id') }}
