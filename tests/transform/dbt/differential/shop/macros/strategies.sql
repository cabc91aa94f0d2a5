{# dbt's own strategies would write to a generated column. #}
{% macro get_incremental_own_columns_sql(arguments) %}
    delete from {{ arguments.target_relation }};
    insert into {{ arguments.target_relation }} (id, amount)
    select id, amount from {{ arguments.temp_relation }}
{% endmacro %}
