{% set text = "title || ' | ' || coalesce(description, '')" %}

select
    url,
    title,
    description,
    author,
    source_name,
    published_at_utc,
    cast(published_at_utc as date) as article_date,
    {{ categorize_topic(text) }} as topic_category,
    {{ flag_contains_any(text, data_engineering_words()) }} as is_data_engineering_related,
    _dlt_load_id,
    _dlt_id
from {{ ref('stg_newsapi__articles') }}
