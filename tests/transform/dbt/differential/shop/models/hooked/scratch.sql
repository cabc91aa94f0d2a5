{{ config(tags=['scratch']) }}
select 1 as n
