{{ config(enabled=target.type == 'duckdb' and var('is_database'), materialized='table_function') }}
select id from {{ ref('orders') }} where amount > 10
