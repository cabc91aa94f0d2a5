sources:
  - name: library
    schema: "{{ var('source_dataset_name') }}"
    tables:
      - name: books
      - name: loans

models:
  - name: stg_books
    description: One row per book in the catalogue.
    columns:
      - name: book_id
        data_tests: [unique, not_null]
  - name: stg_loans
    description: One row per loan, as it last stood.
    columns:
      - name: loan_id
        data_tests: [unique, not_null]
      - name: book_id
        data_tests:
          - relationships:
              arguments: {to: ref('stg_books'), field: book_id}
