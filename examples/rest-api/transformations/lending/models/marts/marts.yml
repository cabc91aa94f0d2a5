models:
  - name: loans_by_genre
    description: One row per genre that has been lent.
    columns:
      - name: genre
        data_tests: [unique, not_null]
      - name: longest_days
        description: The longest loan that has ended.
