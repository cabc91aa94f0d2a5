models:
  - name: mart_newsapi__articles
    description: One row per day (UTC) and outlet.
    columns:
      - name: article_date
        description: The day of publication in UTC.
        data_tests: [not_null]
      - name: source_name
        description: The outlet.
        data_tests: [not_null]
      - name: total_articles
        description: Articles that the outlet published that day.
      - name: data_engineering_articles
        description: Those of them that speak of data engineering.
      - name: load_ids
        description: The loads that wrote those articles, oldest first, separated by commas.

unit_tests:
  - name: articles_are_counted_by_day_and_outlet
    model: mart_newsapi__articles
    given:
      - input: ref('int_newsapi__articles')
        format: csv
        rows: |
          article_date,source_name,is_data_engineering_related,_dlt_load_id
          2025-03-01,Post,true,2
          2025-03-01,Post,false,1
          2025-03-01,Post,false,2
          2025-03-01,Wire,false,1
          2025-03-02,Post,true,2
    expect:
      format: csv
      rows: |
        article_date,source_name,total_articles,data_engineering_articles,load_ids
        2025-03-01,Post,3,1,"1,2"
        2025-03-01,Wire,1,0,1
        2025-03-02,Post,1,1,2
