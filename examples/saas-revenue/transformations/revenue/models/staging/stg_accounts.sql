select
    id as account_id,
    segment,
    stripe_customer_id as customer_id
from {{ source('saas', 'accounts') }}
