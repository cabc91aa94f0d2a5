select
    lines.id as line_id,
    invoices.customer as customer_id,
    invoices.status,
    invoices.currency,
    lines.amount as cents,
    cast(epoch_ms(lines.period__start * 1000) as date) as starts_on,
    cast(epoch_ms(lines.period__end * 1000) as date) as ends_on
from {{ source('saas', 'invoices__lines__data') }} as lines
join {{ source('saas', 'invoices') }} as invoices on invoices._dlt_id = lines._dlt_parent_id
where invoices._deleted_at is null
