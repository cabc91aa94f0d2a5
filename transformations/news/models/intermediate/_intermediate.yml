models:
  - name: int_newsapi__articles
    description: One row per article, with its day and topic.
    columns:
      - name: url
        description: The article's address, and its key.
        data_tests: [unique]
      - name: article_date
        description: The day of publication in UTC.
      - name: topic_category
        description: The first topic that has a whole word in the title or the description.
        data_tests:
          - accepted_values:
              arguments:
                values: [AI, Data Engineering, Security, Cloud, Business, Other]
      - name: is_data_engineering_related
        description: Whether the title or the description speaks of it, whatever the topic.
        data_tests: [not_null]
      - name: _dlt_load_id
        description: The load that last wrote the article.
        data_tests: [not_null]
      - name: _dlt_id
        description: The id of the row in the loaded table.

unit_tests:
  - name: topics_match_whole_words
    model: int_newsapi__articles
    given:
      - input: ref('stg_newsapi__articles')
        rows:
          - {url: a, title: "Rain in Ukraine, officials said"}
          - {url: b, title: "AI-written letters"}
          - {url: c, title: "Cheaper nights", description: "A faster ETL."}
          - {url: d, title: "An LLM reads the Data Warehouse"}
          - {url: e, title: "Metal prices melt", description: "Seen from Bolzano"}
    expect:
      rows:
        - {url: a, topic_category: Other, is_data_engineering_related: false}
        - {url: b, topic_category: AI, is_data_engineering_related: false}
        - {url: c, topic_category: Data Engineering, is_data_engineering_related: true}
        - {url: d, topic_category: AI, is_data_engineering_related: true}
        - {url: e, topic_category: Other, is_data_engineering_related: false}
