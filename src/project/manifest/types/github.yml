arguments:
  repository: null # As owner/name.
  access_token: null # A token that may read its issues, pull requests and contents.
  base_url: https://api.github.com # For Enterprise Server: https://HOST/api/v3
  api_version: "2022-11-28" # It decides the columns.
  deletions_every: 1d # How often all issues and comments are listed, to find deleted ones.

type: rest_api
client:
  base_url: "{arguments.base_url}"
  auth: {type: bearer, token: "{arguments.access_token}"}
  headers:
    Accept: application/vnd.github+json
    X-GitHub-Api-Version: "{arguments.api_version}"
  paginator: header_link
resource_defaults:
  primary_key: id
  write_disposition: merge
  endpoint: {params: {per_page: 100}, data_selector: $}

# Newest first: a row that is edited during the read then pushes none off a page.
x-changed: &changed {sort: updated, direction: desc, since: "{incremental.start_value}"}
x-cursor: &cursor {cursor_path: updated_at, initial_value: "2000-01-01T00:00:00Z", lag: 60}
x-all: &all {sort: created, direction: asc, per_page: 100}

resources:
  - name: issues
    endpoint:
      path: "repos/{arguments.repository}/issues"
      params: {<<: *changed, state: all}
      incremental: *cursor
      existing:
        every: "{arguments.deletions_every}"
        list: {path: "repos/{arguments.repository}/issues", params: {<<: *all, state: all}}
  - name: issue_comments
    endpoint:
      path: "repos/{arguments.repository}/issues/comments"
      params: *changed
      incremental: *cursor
      existing:
        every: "{arguments.deletions_every}"
        list: {path: "repos/{arguments.repository}/issues/comments", params: *all}
  # This list takes no `since`, so the reading stops at the first old row.
  - name: pulls
    endpoint:
      path: "repos/{arguments.repository}/pulls"
      params: {sort: updated, direction: desc, state: all}
      incremental: {<<: *cursor, row_order: desc}
  - name: review_comments
    endpoint:
      path: "repos/{arguments.repository}/pulls/comments"
      params: *changed
      incremental: *cursor
      existing:
        every: "{arguments.deletions_every}"
        list: {path: "repos/{arguments.repository}/pulls/comments", params: *all}
  - {name: labels, endpoint: {path: "repos/{arguments.repository}/labels"}}
  - name: milestones
    endpoint: {path: "repos/{arguments.repository}/milestones", params: {state: all}}
  - {name: releases, endpoint: {path: "repos/{arguments.repository}/releases"}}
  # A merge brings commits with old dates, so no cursor would find them.
  - name: commits
    selected: false
    primary_key: sha
    endpoint:
      path: "repos/{arguments.repository}/commits"
      response_actions: [{status_code: 409, action: ignore}] # An empty repository.

tables:
  labels: {deletes: mark}
  milestones: {deletes: mark}
  releases: {deletes: mark}
  commits: {deletes: mark}
