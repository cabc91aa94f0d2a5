{{ config(enabled=var('is_database'), materialized='incremental', unique_key='id') }}
select id, price from {{ ref('stg_prices') }}
