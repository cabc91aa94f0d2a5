{{ config(enabled=target.type == 'postgres', materialized='view') }}
select id, {{ function('taxed') if target.type == 'postgres' }}(amount) as taxed
from {{ ref('orders') }}
