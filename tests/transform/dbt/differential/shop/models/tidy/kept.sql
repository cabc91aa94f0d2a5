select * from {{ source('reference', 'targets') }}
