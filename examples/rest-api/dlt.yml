sources:
  library:
    type: rest_api
    client:
      base_url: "http://127.0.0.1:{env.LIBRARY_PORT:-8765}"
      paginator: {type: json_link, next_url_path: next}
    resource_defaults:
      primary_key: id
      write_disposition: merge
    resources:
      - books
      - name: loans
        endpoint:
          params: {since: "{incremental.start_value}"}
          incremental: {cursor_path: updated_at, initial_value: "2025-01-01T00:00:00Z"}

destinations:
  lake: {type: ducklake}

pipelines:
  library: {source: library, destination: lake, dataset_name: library_raw}

transformations:
  lending:                          # the dbt project in transformations/lending
    inputs: [library_raw]
    output: lending
