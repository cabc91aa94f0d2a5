# NewsAPI -> DuckLake -> dbt marts. `project run` builds it all from a sample; see docs/news.md.
project:
  name: news

sources:
  newsapi:
    type: newsapi.source            # the function `source` in sources/newsapi.py
    api_key: null                   # a secret: see .dlt/secrets.example.toml
    query: '"data engineering" OR "data pipeline" OR "data warehouse" OR lakehouse'
    language: en
    tables: &tables
      articles:
        write_disposition: merge
        primary_key: url
        validate: newsapi.Article   # rows that fail go to the table _rejected

destinations:
  lake:
    type: ducklake                  # under _data/<profile>, until secrets point it elsewhere

pipelines:
  newsapi:
    source: newsapi
    destination: lake
    dataset_name: newsapi_raw

transformations:
  news:
    engine: dbt                     # the project in transformations/news
    inputs: [newsapi_raw]
    output: news

profiles:
  dev:
    sources:
      newsapi:
        type: newsapi.sample
        path: "{project_dir}/sources/newsapi_sample.json"
        tables: *tables
  tests:
    extends: dev
  prod:
    datasets:
      newsapi_raw:
        freshness: 26h              # `project status` fails when the last load is older
  motherduck:
    extends: prod
    destinations:
      lake:
        type: motherduck
  cluster:                          # Iceberg on S3, with dbt on Trino: see docs/backends.md
    extends: prod
    destinations:
      lake:
        type: trino
        credentials: null           # a secret: the URL of the Iceberg catalog
        filesystem: {bucket_url: "s3://lake/warehouse"}
        server: {host: localhost, port: 8080, catalog: lake}
