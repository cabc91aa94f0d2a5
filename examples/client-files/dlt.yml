sources:
  client:
    type: files
    path: inbox
    tables:
      orders:
        glob: "orders*.csv"
        encoding: cp1252            # a file with a byte order mark is still read as Unicode
        primary_key: order_id       # a corrected order in a later file wins
        validate: models.Order      # rows that fail go to the table _rejected
        max_rejected: 20%
        hash: [email]
      customers:
        glob: "*.xlsx"
        primary_key: customer_id
        hash: [email]               # the same hash as in orders, so the two still join
        drop: [phone]

pipelines:
  client:
    source: client
    destination: "{env.DLT_DESTINATION:-duckdb}"
    dataset_name: client_raw

datasets:
  client_raw:
    contract:                       # the first load sets the columns
      columns: freeze               # a new one stops the run
      data_type: discard_row        # a value of another type sends its row to _rejected
