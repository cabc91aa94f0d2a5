select
    id as loan_id,
    book_id,
    cast(lent_on as date) as lent_on,
    cast(returned_on as date) as returned_on
from {{ source('library', 'loans') }}
