select
    genre,
    count(*) as loans,
    count(*) filter (where is_open) as open_loans,
    max(days_out) as longest_days
from {{ ref('int_loans') }}
group by genre
