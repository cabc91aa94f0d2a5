{{ config(enabled=var('is_database')) }}
select count(distinct {{ 'ctid' if target.type == 'postgres' else 'rowid' }}) as n
from {{ source('raw', 'orders') }}
