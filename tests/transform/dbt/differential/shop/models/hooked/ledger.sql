{{ config(materialized='incremental') }}
select id, amount from {{ ref('orders') }}
{% if is_incremental() %}where id not in (select id from {{ this }}){% endif %}
