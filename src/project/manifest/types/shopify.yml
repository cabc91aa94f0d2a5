arguments:
  shop: null # The name before .myshopify.com. Not needed with a base_url.
  access_token: null # With the scopes read_orders, read_customers and read_products.
  base_url: "https://{arguments.shop}.myshopify.com" # The shop's address.
  api_version: 2026-07 # Shopify serves a version for a year.
  deletions_every: 0 # How often all ids are listed, to find deleted rows. 0 is on every run.

type: rest_api
client:
  base_url: "{arguments.base_url}"
  auth: {type: api_key, name: X-Shopify-Access-Token, api_key: "{arguments.access_token}"}
resource_defaults:
  primary_key: id
  write_disposition: merge
  endpoint: {path: "admin/api/{arguments.api_version}/graphql.json"}

x-changed: &changed
  keyset: checkpoints
  variables: {query: "updated_at:>='{incremental.start_value}'"}
  incremental:
    cursor_path: updatedAt
    initial_value: "2000-01-01T00:00:00Z"
    lag: 600 # A change takes a while to show in the search.

# Pages are small, since a query may cost 1,000 points, and each object that it could give costs one.
resources:
  - name: orders
    endpoint:
      <<: *changed
      graphql: |
        query ($after: String, $query: String) {
          orders(first: 25, after: $after, query: $query, sortKey: UPDATED_AT) {
            nodes {
              id name createdAt updatedAt processedAt cancelledAt closedAt test tags
              displayFinancialStatus displayFulfillmentStatus currencyCode
              customer { id }
              totalPriceSet { shopMoney { amount } }
              subtotalPriceSet { shopMoney { amount } }
              totalTaxSet { shopMoney { amount } }
              totalDiscountsSet { shopMoney { amount } }
              totalRefundedSet { shopMoney { amount } }
              lineItems(first: 5) {
                nodes {
                  id title sku quantity currentQuantity
                  variant { id }
                  originalUnitPriceSet { shopMoney { amount } }
                }
                pageInfo { hasNextPage endCursor }
              }
            }
            pageInfo { hasNextPage endCursor }
          }
        }
      nested:
        lineItems:
          variables: {id: "{parent.id}"}
          graphql: |
            query ($id: ID!, $after: String) {
              order(id: $id) {
                lineItems(first: 100, after: $after) {
                  nodes {
                    id title sku quantity currentQuantity
                    variant { id }
                    originalUnitPriceSet { shopMoney { amount } }
                  }
                  pageInfo { hasNextPage endCursor }
                }
              }
            }
      existing:
        every: "{arguments.deletions_every}"
        horizon: {createdAt: 60d} # Without the scope read_all_orders, older ones are hidden.
        list:
          graphql: |
            query ($after: String) {
              orders(first: 250, after: $after) {
                nodes { id createdAt }
                pageInfo { hasNextPage endCursor }
              }
            }
  - name: customers
    endpoint:
      <<: *changed
      graphql: |
        query ($after: String, $query: String) {
          customers(first: 250, after: $after, query: $query, sortKey: UPDATED_AT) {
            nodes {
              id firstName lastName state tags createdAt updatedAt
              defaultEmailAddress { emailAddress }
            }
            pageInfo { hasNextPage endCursor }
          }
        }
      existing:
        every: "{arguments.deletions_every}"
        list:
          graphql: |
            query ($after: String) {
              customers(first: 250, after: $after) {
                nodes { id }
                pageInfo { hasNextPage endCursor }
              }
            }
  # A sale moves a product's `updatedAt`, so no checkpoint relies on their order. By the schema,
  # the default status is active.
  - name: products
    endpoint:
      <<: *changed
      keyset: false
      variables:
        query: "status:active,archived,draft,unlisted updated_at:>='{incremental.start_value}'"
      graphql: |
        query ($after: String, $query: String) {
          products(first: 50, after: $after, query: $query, sortKey: UPDATED_AT) {
            nodes {
              id title handle status vendor productType tags createdAt updatedAt
              variants(first: 10) {
                nodes {
                  id title sku price
                }
                pageInfo { hasNextPage endCursor }
              }
            }
            pageInfo { hasNextPage endCursor }
          }
        }
      nested:
        variants:
          variables: {id: "{parent.id}"}
          graphql: |
            query ($id: ID!, $after: String) {
              product(id: $id) {
                variants(first: 100, after: $after) {
                  nodes {
                    id title sku price
                  }
                  pageInfo { hasNextPage endCursor }
                }
              }
            }
      existing:
        every: "{arguments.deletions_every}"
        list:
          graphql: |
            query ($after: String) {
              products(first: 250, after: $after, query: "status:active,archived,draft,unlisted") {
                nodes { id }
                pageInfo { hasNextPage endCursor }
              }
            }
