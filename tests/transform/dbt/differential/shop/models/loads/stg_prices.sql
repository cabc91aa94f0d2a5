{{ config(enabled=var('is_database'), materialized='ephemeral') }}
select id, price, changed_at::timestamp as changed_at from {{ source('raw', 'prices') }}
