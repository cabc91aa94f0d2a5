{{ config(materialized='incremental', unique_key=['origin', 'id']) }}
select *, '{{ this }}'::text as home
from ({{ helpers.stacked([ref('part_even'), ref('part_odd')]) }}) parts
