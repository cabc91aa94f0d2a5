shop:
  target: dev
  outputs:
    dev:
      type: duckdb
      attach: [{path: ../../reference.duckdb, alias: reference, read_only: true}]
