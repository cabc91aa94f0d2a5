sources:
  - name: raw
    tables: [{name: orders}, {name: customers}, {name: shops}, {name: prices}, {name: _dlt_loads}]
  # The project's own seeds.
  - name: seeded
    schema: "{{ target.schema }}"
    tables: [{name: rates}, {name: regions}]
  # Another program's: an attached database, or a materialized view.
  - name: reference
    database: "{{ target.database if target.type == 'postgres' else 'reference' }}"
    schema: outside
    tables: [{name: targets}]

models:
  - name: orders
    description: One row an order.
    columns:
      - {name: id, description: "The shop's own number.", data_tests: [unique]}
