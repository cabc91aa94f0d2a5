arguments:
  api_key: null # A secret key, or a restricted one that may read these tables and events.
  base_url: https://api.stripe.com # The API's address, without /v1.
  api_version: 2025-09-30.clover # It decides the columns.

type: rest_api
client:
  base_url: "{arguments.base_url}"
  auth: {type: bearer, token: "{arguments.api_key}"}
  headers: {Stripe-Version: "{arguments.api_version}"}
  paginator:
    type: cursor
    cursor_path: "data[-1:].id"
    cursor_param: starting_after
    has_more_path: has_more
resource_defaults:
  primary_key: id
  write_disposition: merge
  endpoint: {params: {limit: 100}, data_selector: data}

# An event holds its object in the account's own API version, so the object is fetched again.
x-events: &events
  feed:
    path: v1/events
    params: {limit: 100, "created[gte]": "{changes.since}"}
    data_selector: data
  time_path: created
  row_path: data.object

resources:
  - name: customers
    endpoint:
      path: v1/customers
      changes:
        <<: *events
        only: {data.object.object: customer}
        deleted: [{type: customer.deleted}, {deleted: true}]
        fetch: "v1/customers/{changed.id}"
  # A subscription that is "deleted" is canceled, and stays.
  - name: subscriptions
    endpoint:
      path: v1/subscriptions
      params: {status: all}
      nested:
        items: {path: v1/subscription_items, params: {subscription: "{parent.id}", limit: 100}}
      changes:
        <<: *events
        only: {data.object.object: subscription}
        fetch: "v1/subscriptions/{changed.id}"
  - name: invoices
    endpoint:
      path: v1/invoices
      nested:
        lines: {path: "v1/invoices/{parent.id}/lines", params: {limit: 100}}
      changes:
        <<: *events
        only: # Not invoice.upcoming, which holds a preview.
          - {type: invoice.created}
          - {type: invoice.updated}
          - {type: invoice.deleted}
          - {type: invoice.finalized}
          - {type: invoice.finalization_failed}
          - {type: invoice.sent}
          - {type: invoice.will_be_due}
          - {type: invoice.overdue}
          - {type: invoice.paid}
          - {type: invoice.overpaid}
          - {type: invoice.payment_succeeded}
          - {type: invoice.payment_failed}
          - {type: invoice.payment_action_required}
          - {type: invoice.payment_attempt_required}
          - {type: invoice.marked_uncollectible}
          - {type: invoice.voided}
        deleted: {type: invoice.deleted}
        fetch: "v1/invoices/{changed.id}"
  - name: credit_notes
    endpoint:
      path: v1/credit_notes
      nested:
        lines: {path: "v1/credit_notes/{parent.id}/lines", params: {limit: 100}}
      changes:
        <<: *events
        only: {data.object.object: credit_note}
        fetch: "v1/credit_notes/{changed.id}"
  - name: charges
    endpoint:
      path: v1/charges
      changes:
        <<: *events
        only: {data.object.object: charge}
        fetch: "v1/charges/{changed.id}"
  - name: payment_intents
    endpoint:
      path: v1/payment_intents
      changes:
        <<: *events
        only: {data.object.object: payment_intent}
        fetch: "v1/payment_intents/{changed.id}"
  - name: refunds
    endpoint:
      path: v1/refunds
      changes:
        <<: *events
        only: {data.object.object: refund}
        fetch: "v1/refunds/{changed.id}"
  - name: disputes
    endpoint:
      path: v1/disputes
      changes:
        <<: *events
        only: {data.object.object: dispute}
        fetch: "v1/disputes/{changed.id}"
  - name: payouts
    endpoint:
      path: v1/payouts
      changes:
        <<: *events
        only: {data.object.object: payout}
        fetch: "v1/payouts/{changed.id}"
  # No event tells when one becomes available, so the last 30 days are read again.
  - name: balance_transactions
    endpoint:
      path: v1/balance_transactions
      params: {"created[gte]": "{incremental.start_value}"}
      incremental: {cursor_path: created, initial_value: 0, lag: 2592000}
  - {name: products, endpoint: {path: v1/products}}
  - {name: prices, endpoint: {path: v1/prices, repeat: {active: [true, false]}}}
  - {name: coupons, endpoint: {path: v1/coupons}}

tables:
  # With it, anybody can complete the payment.
  payment_intents: {drop: [client_secret], columns: {client_secret: {data_type: text}}}
  products: {deletes: mark}
  prices: {deletes: mark}
  coupons: {deletes: mark}
