sources:
  site:
    type: files
    path: "{env.EVENTS_INBOX:-sources/events}"   # the sample is packed with sources/
    tables:
      events: {glob: "*.jsonl", primary_key: event_id}

destinations:
  lake: {type: delta}
  warehouse: {type: duckdb}

pipelines:
  events: {source: site, destination: lake, dataset_name: events_raw}

datasets:
  reports: {destination: warehouse}

caches:
  events_cache:
    inputs: [{dataset: events_raw, tables: [events]}]
    outputs: [{dataset: reports, tables: [daily_visits]}]

transformations:
  rollups: {engine: arrow, cache: events_cache}   # transformations/rollups.py
