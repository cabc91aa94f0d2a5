sources:
  - name: saas
    schema: "{{ var('source_dataset_name') }}"
    tables:
      - name: accounts
      - name: invoices
      - name: invoices__lines__data

models:
  - name: stg_accounts
    description: One row per account of the product.
    columns:
      - name: customer_id
        data_tests: [unique]
  - name: stg_invoice_lines
    description: One row per line of an invoice that Stripe still has.
    columns:
      - name: line_id
        data_tests: [unique, not_null]
      - name: currency
        description: Amounts are added up as cents, so there must be just this one.
        data_tests:
          - accepted_values:
              arguments: {values: [usd]}
      - name: customer_id
        data_tests:
          - relationships:
              arguments: {to: ref('stg_accounts'), field: customer_id}
