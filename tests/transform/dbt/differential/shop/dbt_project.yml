name: shop
profile: shop
flags: {send_anonymous_usage_stats: false}

vars:
  # False where tables are files, which keep no function, no rowid and no wider column.
  is_database: true
  # True for plain dbt, where only a fresh build follows a deletion.
  afresh: false

models:
  shop:
    +materialized: table
    tidy: {+schema: tidy}

on-run-start:
  - create schema if not exists audit
  - create table if not exists audit.run_log (event text, orders integer)
  - insert into audit.run_log select 'start', count(*) from raw.orders
on-run-end:
  - update {{ target.schema }}.people set email = 'masked'
  - insert into {{ target.schema }}.ledger (id, amount) select -count(*), 0 from audit.run_log
  - "{{ drop_obsolete() }}"
  - "{{ drop_scratch() }}"
  - "{{ log_graph() }}"
  - "{{ grant_usage(schemas) }}"
