{{ config(
    persist_docs={'relation': true, 'columns': true},
    indexes=[{'columns': ['id'], 'unique': true}] if target.type == 'postgres' else [],
    post_hook=["{{ on_postgres('grant select on ' ~ this ~ ' to public') }}"],
) }}
select * from {{ ref('stg_orders') }}
