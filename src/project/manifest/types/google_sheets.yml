arguments:
  spreadsheet_id: null # The part of its address after /d/.
  client_id: null # Of an OAuth client.
  client_secret: null # Of that client.
  refresh_token: null # With the scope spreadsheets.readonly.
  base_url: https://sheets.googleapis.com # The API's address, without /v4.
  token_url: https://oauth2.googleapis.com/token # Where access tokens come from.

type: rest_api
client:
  base_url: "{arguments.base_url}"
  auth:
    type: oauth2_refresh_token
    access_token_url: "{arguments.token_url}"
    client_id: "{arguments.client_id}"
    client_secret: "{arguments.client_secret}"
    refresh_token: "{arguments.refresh_token}"
  paginator: single_page
# The entry's `resources` are the sheets' titles. In quotes, Q1 is a sheet and not a cell.
resource_defaults:
  write_disposition: replace
  endpoint:
    path: "v4/spreadsheets/{arguments.spreadsheet_id}/values/'{resource.name}'"
    params: {valueRenderOption: UNFORMATTED_VALUE, dateTimeRenderOption: FORMATTED_STRING}
    format: grid
    data_selector: values
