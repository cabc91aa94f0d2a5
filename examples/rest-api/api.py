"""A stand-in for a lending library's API. It serves api.json, five rows a page."""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

PAGE = 5


class Library(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        tables = json.loads(Path(__file__).with_suffix(".json").read_bytes())
        if url.path[1:] not in tables:
            return self.send_error(404)
        since = query.get("since", "")
        rows = [row for row in tables[url.path[1:]] if row.get("updated_at", "") >= since]
        end = int(query.get("offset", 0)) + PAGE
        following = f"{url.path}?{urlencode(query | {'offset': end})}" if end < len(rows) else None
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": rows[end - PAGE : end], "next": following}).encode())
        return None


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(os.getenv("LIBRARY_PORT", "8765"))), Library)
    print(f"Serving on port {server.server_port}", flush=True)
    server.serve_forever()
