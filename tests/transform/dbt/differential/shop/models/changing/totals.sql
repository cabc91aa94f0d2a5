{{ config(enabled=target.type == 'postgres', materialized='materialized_view') }}
select sum(amount) as amount from {{ source('raw', 'orders') }}
