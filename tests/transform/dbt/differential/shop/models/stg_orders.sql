{{ config(materialized='view') }}
select id, customer_id, shop_id, amount, changed_at::timestamp as changed_at
from {{ source('raw', 'orders') }}
