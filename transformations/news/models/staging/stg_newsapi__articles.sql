select
    url,
    title,
    description,
    content,
    author,
    source__id as source_id,
    coalesce(source__name, 'Unknown') as source_name,
    url_to_image as image_url,
    cast(published_at at time zone 'UTC' as {{ dbt.type_timestamp() }}) as published_at_utc,
    _dlt_load_id,
    _dlt_id
from {{ source('newsapi', 'articles') }}
