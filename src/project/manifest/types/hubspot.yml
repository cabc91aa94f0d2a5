arguments:
  access_token: null # A private app's token.
  base_url: https://api.hubapi.com # The API's address.
  deletions_every: 1d # How often all records are listed, to find merged and erased ones.
  contact_properties: [ # The properties of contacts to load.
    email, firstname, lastname, phone, company, jobtitle, country, lifecyclestage,
    hs_lead_status, hubspot_owner_id, associatedcompanyid]
  company_properties: [ # The properties of companies to load.
    name, domain, industry, country, numberofemployees, annualrevenue, lifecyclestage,
    hubspot_owner_id]
  deal_properties: [ # The properties of deals to load.
    dealname, amount, pipeline, dealstage, dealtype, closedate, hubspot_owner_id]
  ticket_properties: [ # The properties of tickets to load.
    subject, hs_pipeline, hs_pipeline_stage, hs_ticket_priority, closed_date, hubspot_owner_id]

type: rest_api
client:
  base_url: "{arguments.base_url}"
  auth: {type: bearer, token: "{arguments.access_token}"}
  paginator: {type: cursor, cursor_path: paging.next.after, cursor_param: after}
resource_defaults:
  primary_key: id
  write_disposition: merge
  endpoint: {data_selector: results}

# A bulk update can give one time to more records than a search returns: hence each `overflow`.
x-search: &search
  method: POST
  paginator: {type: cursor, cursor_path: paging.next.after, cursor_body_path: after}
  keyset: true # Its pages go by offset, which an edit during the read would shift.
  incremental:
    cursor_path: updatedAt
    initial_value: "1970-01-01T00:00:00Z"
    convert: milliseconds
    lag: 3600 # A change takes a while to show in the search.
x-since: &since {operator: GTE, value: "{incremental.start_value!s}"} # It takes text.

resources:
  - name: contacts
    endpoint:
      <<: *search
      path: crm/v3/objects/contacts/search
      json:
        limit: 200
        properties: "{arguments.contact_properties}"
        filterGroups: [filters: [{<<: *since, propertyName: lastmodifieddate}]]
        sorts: [{propertyName: lastmodifieddate, direction: ASCENDING}]
      overflow:
        path: crm/v3/objects/contacts
        params: {limit: 100, properties: "hs_object_id,{arguments.contact_properties}"}
        data_selector: results
      deleted: {path: crm/v3/objects/contacts, params: {limit: 100, archived: true}}
      existing:
        every: "{arguments.deletions_every}"
        list: {path: crm/v3/objects/contacts, params: {limit: 100}}
  - name: companies
    endpoint:
      <<: *search
      path: crm/v3/objects/companies/search
      json:
        limit: 200
        properties: "{arguments.company_properties}"
        filterGroups: [filters: [{<<: *since, propertyName: hs_lastmodifieddate}]]
        sorts: [{propertyName: hs_lastmodifieddate, direction: ASCENDING}]
      overflow:
        path: crm/v3/objects/companies
        params: {limit: 100, properties: "hs_object_id,{arguments.company_properties}"}
        data_selector: results
      deleted: {path: crm/v3/objects/companies, params: {limit: 100, archived: true}}
      existing:
        every: "{arguments.deletions_every}"
        list: {path: crm/v3/objects/companies, params: {limit: 100}}
  - name: deals
    endpoint:
      <<: *search
      path: crm/v3/objects/deals/search
      json:
        limit: 200
        properties: "{arguments.deal_properties}"
        filterGroups: [filters: [{<<: *since, propertyName: hs_lastmodifieddate}]]
        sorts: [{propertyName: hs_lastmodifieddate, direction: ASCENDING}]
      overflow:
        path: crm/v3/objects/deals
        params: {limit: 100, properties: "hs_object_id,{arguments.deal_properties}"}
        data_selector: results
      deleted: {path: crm/v3/objects/deals, params: {limit: 100, archived: true}}
      existing:
        every: "{arguments.deletions_every}"
        list: {path: crm/v3/objects/deals, params: {limit: 100}}
  - name: tickets
    selected: false
    endpoint:
      <<: *search
      path: crm/v3/objects/tickets/search
      json:
        limit: 200
        properties: "{arguments.ticket_properties}"
        filterGroups: [filters: [{<<: *since, propertyName: hs_lastmodifieddate}]]
        sorts: [{propertyName: hs_lastmodifieddate, direction: ASCENDING}]
      overflow:
        path: crm/v3/objects/tickets
        params: {limit: 100, properties: "hs_object_id,{arguments.ticket_properties}"}
        data_selector: results
      deleted: {path: crm/v3/objects/tickets, params: {limit: 100, archived: true}}
      existing:
        every: "{arguments.deletions_every}"
        list: {path: crm/v3/objects/tickets, params: {limit: 100}}
  - name: owners
    endpoint: {path: crm/v3/owners, params: {limit: 100}, repeat: {archived: [false, true]}}
  - {name: deal_pipelines, endpoint: {path: crm/v3/pipelines/deals, paginator: single_page}}
  # The search gives no associations, so this lists every deal.
  - name: deal_associations
    selected: false
    endpoint:
      path: crm/v3/objects/deals
      params: {limit: 100, properties: hs_object_id, associations: "companies,contacts"}

tables:
  owners: {deletes: mark}
  deal_pipelines: {deletes: mark}
  deal_associations: {deletes: mark}
