{# Drops what the graph does not list, in one schema. #}
{% macro drop_obsolete() %}
    {% if execute %}
        {% set known = graph.nodes.values() | map(attribute='alias') | list %}
        {% for relation in helpers.like(target.schema ~ '_tidy', '%') if relation.name not in known %}
            drop table {{ relation }};
        {% endfor %}
    {% endif %}
{% endmacro %}

{% macro drop_scratch() %}
    {% for node in (graph.nodes.values() if execute else []) if 'scratch' in node.tags %}
        drop table if exists {{ node.relation_name }};
    {% endfor %}
{% endmacro %}

{# This one reads the graph, and does not drop a thing. #}
{% macro log_graph() %}
    {% if execute %}
        insert into audit.run_log
        values ('{{ graph.nodes["model.shop.orders"].relation_name }}', null)
    {% endif %}
{% endmacro %}

{% macro grant_usage(schemas) %}
    {% for schema in schemas if target.type == 'postgres' %}
        grant usage on schema {{ schema }} to public;
    {% endfor %}
{% endmacro %}

{% macro on_postgres(sql) %}{{ sql if target.type == 'postgres' }}{% endmacro %}
