name: news
profile: news  # `project` generates it from the destination

models:
  news:
    +materialized: table
