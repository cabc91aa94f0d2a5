"""A stand-in for Stripe. It serves invoices.csv, and has an event for each edit of that file."""

import csv
import json
import os
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

PAGE = 3
known, events = {}, []


def unix(day):
    return int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())


def read_objects():
    found = {}
    for row in csv.DictReader(Path(__file__).with_name("invoices.csv").read_text().splitlines()):
        period = {"start": unix(row["from"]), "end": unix(row["to"])}
        line = {"id": f"il_{row['id']}", "amount": int(row["cents"]), "period": period}
        found[row["customer"]] = {"id": row["customer"], "object": "customer"}
        found[row["id"]] = {key: row[key] for key in ("id", "customer", "status")} | {
            "object": "invoice",
            "currency": "usd",
            "lines": {"object": "list", "data": [line], "has_more": False},
        }
    return found


def note_changes():
    now = read_objects()
    for key, record in (known | now).items():
        if known.get(key) != now.get(key):
            kind = f"{record['object']}.{'updated' if key in now else 'deleted'}"
            event = {"id": f"evt_{len(events)}", "type": kind, "created": int(time.time())}
            events.insert(0, event | {"data": {"object": record}})
    known.clear()
    known.update(now)


class Stripe(BaseHTTPRequestHandler):
    def do_GET(self):
        note_changes()
        url = urlsplit(self.path)
        name, after = url.path.rpartition("/")[2], dict(parse_qsl(url.query)).get("starting_after")
        rows = [row for row in known.values() if f"{row['object']}s" == name]
        rows = events if name == "events" else rows
        rows = rows[[row["id"] for row in rows].index(after) + 1 :] if after else rows
        page = {"object": "list", "data": rows[:PAGE], "has_more": len(rows) > PAGE}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(known.get(name, page)).encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(os.getenv("STRIPE_PORT", "8765"))), Stripe)
    print(f"Serving on port {server.server_port}", flush=True)
    server.serve_forever()
