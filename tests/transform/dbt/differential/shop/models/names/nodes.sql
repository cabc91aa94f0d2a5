select null::text as relation
{% for node in (graph.nodes.values() if execute else []) if 'tidy' in node.fqn %}
union all select '{{ node.relation_name }}'
{% endfor %}
