select
    id as book_id,
    title,
    shelf__genre as genre
from {{ source('library', 'books') }}
