{% macro fee() %}1{% endmacro %}

{# The relations that the catalog lists under a pattern. #}
{% macro like(schema, pattern) %}
    {% if not execute %}{{ return([]) }}{% endif %}
    {% set found = run_query(
        "select table_schema, table_name from information_schema.tables where table_schema like '"
        ~ schema ~ "' and table_name like '" ~ pattern ~ "' order by 1, 2"
    ) %}
    {% set relations = [] %}
    {% for row in found %}
        {% do relations.append(api.Relation.create(target.database, row[0], row[1])) %}
    {% endfor %}
    {{ return(relations) }}
{% endmacro %}

{# Every row of some relations, with the name of its own. #}
{% macro stacked(relations) %}
    {% for relation in relations %}
        select '{{ relation }}'::text as origin, id from {{ relation }}
        {{ 'union all' if not loop.last }}
    {% endfor %}
{% endmacro %}
