{{ config(tags=['monitoring']) }}
select min(amount) as least from {{ source('raw', 'orders') }}
