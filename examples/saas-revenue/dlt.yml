sources:
  billing:
    type: stripe
    # For your own account, remove these two lines and set SOURCES__BILLING__API_KEY.
    base_url: "http://127.0.0.1:{env.STRIPE_PORT:-8765}"
    api_key: stand-in
    resources: [customers, invoices]

  app:
    type: sql_database
    credentials: sqlite:///app.db

destinations:
  warehouse: {type: duckdb}

pipelines:
  billing: {source: billing, destination: warehouse, dataset_name: saas_raw}
  app: {source: app, destination: warehouse, dataset_name: saas_raw}

transformations:
  revenue:                          # the dbt project in transformations/revenue
    inputs: [saas_raw]
    output: revenue
