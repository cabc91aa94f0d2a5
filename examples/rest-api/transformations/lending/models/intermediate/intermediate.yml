models:
  - name: int_loans
    description: One row per loan, with its book's genre and its length.
    columns:
      - name: loan_id
        data_tests: [unique]
      - name: days_out
        description: Null until the book is back.
