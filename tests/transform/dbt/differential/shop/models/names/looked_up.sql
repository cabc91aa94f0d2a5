-- depends_on: {{ ref('part_even') }}, {{ ref('part_odd') }}
{% set by_name = adapter.get_relation(target.database, target.schema, 'part_odd') %}
select 'by name' as how, {{ '(select count(*) from ' ~ by_name ~ ')' if by_name else 0 }} as n
{% for relation in helpers.like(target.schema ~ '%', 'part%') %}
union all select '{{ relation.schema }}.{{ relation.name }}', count(*) from {{ relation }}
{% endfor %}
union all select 'listed', count(*) from information_schema.columns
where table_schema = '{{ target.schema }}' and table_name like 'part%'
