select sum(n)::bigint as n from (
    select 0 as n
    {% for relation in helpers.like('raw', 'orders') + helpers.like('raw', 'customers') %}
    union all select count(*) from {{ relation }}
    {% endfor %}
) counts
