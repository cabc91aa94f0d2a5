{% macro data_engineering_words() %}
    {{ return([
        'data engineering', 'data engineer', 'data engineers', 'data pipeline', 'data pipelines',
        'data warehouse', 'data warehouses', 'data lake', 'data lakes', 'lakehouse', 'etl', 'elt',
        'dbt', 'duckdb', 'apache airflow', 'apache iceberg', 'apache kafka', 'apache spark',
    ]) }}
{% endmacro %}

{# The first topic with a word in the text, else 'Other'. #}
{% macro categorize_topic(text) -%}
    {%- set topics = {
        'AI': ['ai', 'artificial intelligence', 'machine learning', 'llm', 'llms'],
        'Data Engineering': data_engineering_words(),
        'Security': ['security', 'cybersecurity', 'ransomware', 'breach'],
        'Cloud': ['cloud', 'kubernetes', 'serverless'],
        'Business': ['funding', 'earnings', 'revenue', 'acquisition', 'startup'],
    } -%}
    case
        {%- for topic, words in topics.items() %}
        when {{ flag_contains_any(text, words) }} then '{{ topic }}'
        {%- endfor %}
        else 'Other'
    end
{%- endmacro %}
