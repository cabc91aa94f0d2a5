sources:
  shop:
    type: sql_database
    credentials: sqlite:///shop.db  # SOURCES__SHOP__CREDENTIALS names another database
    table_names: [products, orders]
    tables:
      products:
        write_disposition: replace
      orders:
        write_disposition: merge    # on the table's own primary key
        incremental: {cursor_path: updated_at}

  calendar:
    type: periods.days              # the function `days` in sources/periods.py
    year: 2025
    tables:
      days: {write_disposition: replace}

destinations:
  warehouse: {type: duckdb}

pipelines:
  shop: {source: shop, destination: warehouse, dataset_name: shop_copy}
  calendar: {source: calendar, destination: warehouse, dataset_name: shop_copy}
