models:
  - name: monthly_revenue
    description: One row per month and segment that has paid invoices.
    columns:
      - name: segment
        data_tests: [not_null]
      - name: revenue
        description: In dollars. A line is spread evenly over the months that it pays for.
