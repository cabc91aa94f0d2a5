select
    loans.loan_id,
    books.genre,
    loans.returned_on is null as is_open,
    loans.returned_on - loans.lent_on as days_out
from {{ ref('stg_loans') }} as loans
inner join {{ ref('stg_books') }} as books on books.book_id = loans.book_id
