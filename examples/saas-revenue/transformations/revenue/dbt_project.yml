name: revenue
profile: revenue  # `project` generates it from the destination

models:
  revenue:
    marts:
      +materialized: table
