with paid as (
    select *, greatest(date_diff('month', starts_on, ends_on), 1) as months
    from {{ ref('stg_invoice_lines') }}
    where status = 'paid'
)

select
    line_id,
    customer_id,
    cast(date_trunc('month', starts_on) + to_months(cast(n as integer)) as date) as month,
    -- The first month takes the cents that do not divide.
    cents // months + case when n = 0 then cents % months else 0 end as cents
from paid, unnest(range(months)) as numbers (n)
