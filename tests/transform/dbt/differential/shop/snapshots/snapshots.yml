snapshots:
  - name: order_history
    relation: ref('stg_orders')
    config: {unique_key: id, strategy: timestamp, updated_at: changed_at}
  - name: price_history
    relation: ref('stg_prices')
    config:
      enabled: "{{ var('is_database', true) | as_bool }}"
      unique_key: id
      strategy: check
      check_cols: [price]
      updated_at: changed_at
