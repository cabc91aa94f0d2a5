"""Stand-ins for the services of the shipped types, after their documentation.

Each holds tables of records, changes them at random, and refuses some requests as its service does.
A request that breaks the service's specification gets a 400.
"""

import json
import re
from copy import deepcopy
from datetime import UTC, datetime
from itertools import count
from random import Random
from threading import Lock
from urllib.parse import urlencode

from support.api import Reply

DAY = 86400


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


class Service:
    """It serves as the `routes` of `support.api.serve`. `kinds` are the tables that change."""

    kinds = ()
    start = 1_700_000_000

    def __init__(self, seed, size=9):
        self.random, self.numbers, self.lock = Random(seed), count(1), Lock()
        self.luck = Random(seed)  # Requests come in any order, which must not change the data.
        self.now, self.refused, self.last_refused = self.start, 0, set()
        self.tables = {kind: {} for kind in self.kinds}
        # `indexed` has the time under which a search still finds a record that was edited since.
        self.loaded, self.indexed = {}, {}
        self.deleted = {kind: {} for kind in self.kinds}
        for kind in self.kinds * size:
            self.create(kind)

    def get(self, path, default):
        return self.serve

    def serve(self, request):
        with self.lock:
            asked = (request.path, str(request.query), request.body)
            if not self.allows(request.headers):
                return Reply({"message": "Bad credentials"}, 401)
            if self.luck.random() < 0.05 and asked not in self.last_refused:
                self.last_refused.add(asked)
                self.refused += 1
                return self.luck.choice([self.throttled(), Reply({"message": "Try again"}, 503)])
            try:
                return deepcopy(self.answer(request))
            except AssertionError as error:
                return Reply({"message": f"Invalid request: {error}"}, 400)

    def churn(self):
        """Each table gains a record, has three edited, and loses one."""
        for kind, table in self.tables.items():
            self.create(kind)
            for key in self.random.choices(list(table), k=3):
                self.edit(kind, table[key])
            key = self.random.choice(list(table))
            self.tick()
            self.deleted[kind][key] = table.pop(key)
            self.on_delete(kind, self.deleted[kind][key])

    def create(self, kind):
        self.tick()
        record = self.new(kind, next(self.numbers))
        self.tables[kind][record["id"]] = record
        self.edit(kind, record)

    def edit(self, kind, record):
        self.tick()
        self.change(kind, record, f"v{next(self.numbers)}")

    def edit_ahead_of_the_index(self, kind):
        """Every seventh record, as the search has them."""
        self.now += 1
        for record in self.search(self.tables[kind].values(), "")[3::7]:
            self.indexed[record["id"]] = record["updatedAt"]
            self.change(kind, record, f"v{next(self.numbers)}")

    def search(self, rows, since):
        def place(row):
            return self.indexed.get(row["id"], row["updatedAt"])

        return sorted((row for row in rows if place(row) >= since), key=place)

    def tick(self):
        self.now += self.random.choice([0, 0, 1, 4000])

    def items(self):
        return [{"id": f"item_{next(self.numbers)}"} for _ in range(self.random.choice([1, 2, 12]))]

    def on_delete(self, kind, record):
        pass

    def throttled(self):
        return Reply({"message": "Too many requests"}, 429, {"Retry-After": 0})

    def allows(self, headers):
        return headers["Authorization"] == "Bearer dummy-key"


class Stripe(Service):
    deletable = ("customers", "invoices", "prices", "products", "coupons")
    lasting = ("credit_notes", "charges", "payment_intents", "refunds", "disputes", "payouts")
    kinds = (*deletable, *lasting, "subscriptions", "balance_transactions")
    nested = (("invoices", "lines"), ("credit_notes", "lines"), ("subscriptions", "items"))
    # What a list takes beside `limit` and `starting_after`.
    filters = {  # noqa: RUF012
        "events": {"created[gte]"},
        "balance_transactions": {"created[gte]"},
        "subscriptions": {"status"},
        "subscription_items": {"subscription"},
        "prices": {"active"},
    }

    def __init__(self, seed):
        self.events = []
        super().__init__(seed)

    def new(self, kind, number):
        return {"id": f"{kind[:3]}_{number}", "object": kind[:-1], "created": self.now}

    def change(self, kind, record, text):
        if kind == "balance_transactions" and "metadata" in record:
            return
        record |= {"client_secret": "dummy-secret"} if kind == "payment_intents" else {}
        record |= {"description": text, "metadata": {"Plan Name": text}}
        record |= {"active": self.random.random() < 0.5, "status": "active"}
        record |= {key: self.items() for owner, key in self.nested if owner == kind}
        self.emit("updated", kind, record)
        if kind == "subscriptions":
            preview = self.random.choice([{}, {"id": f"upcoming_in_{text}"}])
            self.emit("upcoming", "invoices", preview | {"object": "invoice"})

    def on_delete(self, kind, record):
        if kind not in self.deletable:
            self.tables[kind][record["id"]] = self.deleted[kind].pop(record["id"])
        if kind == "subscriptions":  # It is canceled, and stays.
            record["status"] = "canceled"
        if kind in (*self.deletable, "subscriptions"):
            self.emit("deleted", kind, record)

    def emit(self, what, kind, record):
        name = {"subscriptions": "customer.subscription"}.get(kind, kind[:-1])
        event = {"id": f"evt_{next(self.numbers)}", "created": self.now, "type": f"{name}.{what}"}
        self.events.append(event | {"data": {"object": deepcopy(self.shown(record))}})

    def shown(self, record):
        lists = {key: record[key] for _, key in self.nested if key in record}
        return record | {key: self.page(rows, {}) for key, rows in lists.items()}

    def page(self, rows, query):
        after = query.get("starting_after")
        start = [row["id"] for row in rows].index(after) + 1 if after else 0
        end = start + min(int(query.get("limit", 10)), 7)
        return {"object": "list", "data": rows[start:end], "has_more": end < len(rows)}

    def answer(self, request):
        assert request.headers["Stripe-Version"]
        query, known = request.query, self.filters.get(request.path.removeprefix("v1/"), ())
        assert query.keys() <= {"limit", "starting_after", *known}, query
        assert 1 <= request.number("limit", 10) <= 100
        match request.path.split("/")[1:]:
            case ["events"]:
                start = max(int(query.get("created[gte]", 0)), self.now - 30 * DAY)
                return self.page([e for e in self.events[::-1] if e["created"] >= start], query)
            case ["invoices" | "credit_notes" as kind, key, "lines"]:
                return self.page(self.tables[kind][key]["lines"], query)
            case ["subscription_items"]:
                return self.page(
                    self.tables["subscriptions"][query["subscription"]]["items"], query
                )
            case [kind, key] if key in self.tables[kind]:
                return self.shown(self.tables[kind][key])
            case ["customers", key]:
                return {"id": key, "object": "customer", "deleted": True}
            case [kind] if kind in self.tables:
                rows = [self.shown(row) for row in self.tables[kind].values()][::-1]
                rows = [row for row in rows if row["created"] >= request.number("created[gte]")]
                if query.get("status") != "all":
                    rows = [row for row in rows if row["status"] != "canceled"]
                if kind == "prices":
                    rows = [
                        r for r in rows if json.dumps(r["active"]) == query.get("active", "true")
                    ]
                return self.page(rows, query)
        return Reply({"error": {"code": "resource_missing"}}, 404)


class GitHub(Service):
    # Each list, and what it takes beside `page` and `per_page`.
    filters = {  # noqa: RUF012
        "issues": {"state", "sort", "direction", "since"},
        "issues/comments": {"sort", "direction", "since"},
        "pulls": {"state", "sort", "direction"},
        "pulls/comments": {"sort", "direction", "since"},
        "labels": set(),
        "milestones": {"state"},
        "releases": set(),
    }
    kinds = tuple(filters)

    def new(self, kind, number):
        return {"id": number, "created_at": iso(self.now)}

    def change(self, kind, record, text):
        record |= {"body": text, "updated_at": iso(self.now), "labels": self.items()}
        record["state"] = self.random.choice(["open", "closed"])

    def on_delete(self, kind, record):
        if kind == "pulls":  # It can only be closed.
            self.tables[kind][record["id"]] = self.deleted[kind].pop(record["id"])

    def throttled(self):
        return Reply(
            {"message": "You have exceeded a secondary rate limit"}, 403, {"Retry-After": 0}
        )

    def answer(self, request):
        query, kind = request.query, request.path.removeprefix("repos/acme/shop/")
        assert query.keys() <= {"page", "per_page", *self.filters[kind]}, query
        assert re.fullmatch(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)?", query.get("since", "")), query
        rows = list(self.tables[kind].values())
        if "state" in self.filters[kind] and query.get("state") != "all":
            rows = [row for row in rows if row["state"] == "open"]
        rows = [row for row in rows if row["updated_at"] > query.get("since", "")]
        order = f"{query.get('sort', 'created')}_at"
        rows.sort(key=lambda row: row[order], reverse=query.get("direction") != "asc")
        page = request.number("page", 1)
        following = urlencode(query | {"page": page + 1})
        link = f"http://{request.headers['Host']}/{request.path}?{following}"
        more = {"Link": f'<{link}>; rel="next"'} if rows[page * 4 :] else {}
        return Reply(rows[page * 4 - 4 : page * 4], headers=more)


class HubSpot(Service):
    kinds = ("contacts", "companies", "deals")
    most_results, most_per_page = 60, 20

    def __init__(self, seed):
        self.archived = []
        super().__init__(seed, size=70)

    def new(self, kind, number):
        return {"id": str(number), "createdAt": iso(self.now)}

    def change(self, kind, record, text):
        record |= {"properties": {"hubspot_owner_id": text}, "updatedAt": iso(self.now)}

    def on_delete(self, kind, record):
        if kind == "contacts":  # A deal is merged into another instead, which leaves no trace.
            self.archived.append(record | {"archived": True})

    def answer(self, request):
        kind = request.path.removeprefix("crm/v3/objects/").removesuffix("/search")
        if kind == "crm/v3/owners":
            is_archived = request.query["archived"] == "true"
            return {"results": [{"id": str(int(is_archived)), "archived": is_archived}]}
        if kind == "crm/v3/pipelines/deals":
            return {"results": [{"id": "default", "stages": [{"id": "won"}, {"id": "lost"}]}]}
        rows, asked = list(self.tables[kind].values()), request.query
        if request.method == "POST":
            asked = json.loads(request.body)
            [[since]], [order] = (each["filters"] for each in asked["filterGroups"]), asked["sorts"]
            field = "lastmodifieddate" if kind == "contacts" else "hs_lastmodifieddate"
            assert (since["propertyName"], order["propertyName"]) == (field, field)
            assert isinstance(since["value"], str) and len(request.body) <= 3000
            rows = self.search(rows, iso(int(since["value"]) / 1000))
            if int(asked.get("after", 0)) >= self.most_results:
                return Reply({"status": "error", "category": "VALIDATION_ERROR"}, 400)
        elif asked.get("archived") == "true":
            rows = self.archived if kind == "contacts" else []
        start = int(asked.get("after", 0))
        assert int(asked.get("limit", 10)) <= (200 if request.method == "POST" else 100)
        end = start + min(int(asked.get("limit", 10)), self.most_per_page)
        paging = {"paging": {"next": {"after": str(end)}}} if rows[end:] else {}
        total = {"total": len(rows)} if request.method == "POST" else {}
        return {"results": rows[start:end]} | paging | total


def cost_of(query):
    """An object costs one point, and a connection two beside the objects that it may give."""
    cost, times, size = 0, [1], 1
    for name, arguments, end in re.findall(r"(\w+) ?(\([^)]*\))? \{|(\})", query):
        if end:
            times.pop()
            continue
        first = re.search(r"first: (\d+)", arguments)
        size = int(first[1]) if first else size
        times.append(times[-1] * (size if name == "nodes" else 1))
        cost += times[-1] * (2 if first else name != "query")
    return cost


class Shopify(Service):
    kinds = ("orders", "customers", "products")
    nested = {"orders": "lineItems", "products": "variants"}  # noqa: RUF012
    # Orders that were made before this are not shown.
    horizon = ""

    def new(self, kind, number):
        return {"id": f"gid://shopify/{kind[:-1].title()}/{number}", "createdAt": iso(self.now)}

    def change(self, kind, record, text):
        record |= {"name": text, "updatedAt": iso(self.now)}
        record |= {self.nested[kind]: self.items()} if kind in self.nested else {}
        record["status"] = self.random.choice(["active", "archived", "draft", "unlisted"])

    def allows(self, headers):
        return headers["X-Shopify-Access-Token"] == "dummy-key"

    def throttled(self):
        bucket = {"currentlyAvailable": 990, "restoreRate": 1000}
        return {
            "errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}],
            "extensions": {"cost": {"requestedQueryCost": 1000, "throttleStatus": bucket}},
        }

    def page(self, rows, after=None):
        """A cursor names a row, and not its position."""
        start = [row["id"] for row in rows].index(after) + 1 if after else 0
        nodes = rows[start : start + 5]
        last = nodes[-1]["id"] if nodes else None
        return {
            "nodes": nodes,
            "pageInfo": {"hasNextPage": start + 5 < len(rows), "endCursor": last},
        }

    def answer(self, request):
        assert re.fullmatch(r"admin/api/\d{4}-\d\d/graphql.json", request.path)
        sent = json.loads(request.body)
        given, kind = sent.get("variables", {}), re.search(r"\{\s*(\w+)\(", sent["query"])[1]
        assert all(int(size) <= 250 for size in re.findall(r"first: (\d+)", sent["query"]))
        assert cost_of(sent["query"]) <= 1000, "MAX_COST_EXCEEDED"
        if "id" in given:
            key = self.nested[f"{kind}s"]
            rows = self.tables[f"{kind}s"][given["id"]][key]
            return {"data": {kind: {key: self.page(rows, given.get("after"))}}}
        rows = list(self.tables[kind].values())
        rows = [row for row in rows if kind != "orders" or row["createdAt"] >= self.horizon]
        if kind == "products":
            wanted = re.search(r"status:([\w,]+)", given.get("query", sent["query"]))
            rows = [row for row in rows if row["status"] in (wanted[1] if wanted else "active")]
        if "query" in given:
            rows = self.search(rows, re.search("updated_at:>='(.+)'", given["query"])[1])
        key = self.nested.get(kind)
        rows = [row | ({key: self.page(row[key])} if key else {}) for row in rows]
        rows = rows if "query" in given else [{k: r[k] for k in ("id", "createdAt")} for r in rows]
        return {"data": {kind: self.page(rows, given.get("after"))}}
