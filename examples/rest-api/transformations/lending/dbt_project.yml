name: lending
profile: lending  # `project` generates it from the destination

models:
  lending:
    marts:
      +materialized: table
