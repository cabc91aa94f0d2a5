-- depends_on: {{ ref('rates') }}
{% set rates = source('seeded', 'rates') %}
{% if adapter.get_relation(rates.database, rates.schema, rates.name) %}
select currency, rate from {{ rates }}
{% else %}
select null::text as currency, null::integer as rate limit 0
{% endif %}
