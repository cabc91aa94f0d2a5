select
    month,
    segment,
    count(distinct account_id) as paying_accounts,
    cast(sum(cents) * 0.01 as decimal(18, 2)) as revenue
from {{ ref('int_line_months') }}
join {{ ref('stg_accounts') }} using (customer_id)
group by month, segment
