{{ config(materialized='incremental', unique_key='id', full_refresh=var('afresh') or none) }}
select o.id, o.amount, s.town, o._dlt_load_id
from {{ source('raw', 'orders') }} o join {{ source('raw', 'shops') }} s on s.id = o.shop_id
where {{ dlt_new_loads('raw', 'o._dlt_load_id') }}
