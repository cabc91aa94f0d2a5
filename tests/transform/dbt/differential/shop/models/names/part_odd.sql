select id from {{ ref('orders') }} where id % 2 = 1
