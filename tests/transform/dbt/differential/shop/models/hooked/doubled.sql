{{ config(
    enabled=target.type == 'postgres',
    materialized='incremental',
    unique_key='id',
    on_schema_change='ignore',
    incremental_strategy='own_columns',
    post_hook=[
        "alter table {{ this }} add if not exists twice bigint generated always as (amount * 2) stored",
        after_commit("analyze {{ this }}"),
    ],
) }}
select id, amount from {{ ref('orders') }}
