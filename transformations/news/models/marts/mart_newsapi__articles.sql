select
    article_date,
    source_name,
    count(*) as total_articles,
    count(case when is_data_engineering_related then 1 end) as data_engineering_articles,
    {{ dbt.listagg('distinct _dlt_load_id', "','", 'order by _dlt_load_id') }} as load_ids
from {{ ref('int_newsapi__articles') }}
group by article_date, source_name
