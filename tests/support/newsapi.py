"""A NewsAPI on loopback, with the free plan's cap, quota and errors."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY = "loopback-key-7f3a9c"
NOW = datetime.now(UTC).replace(microsecond=0)


def article(number, age, **fields):
    """An article published `age` (a timedelta) ago."""
    return {
        "source": {"id": None, "name": "Brackenwire"},
        "author": None,
        "title": f"Story {number}",
        "description": None,
        "url": f"https://brackenwire.example/{number}",
        "urlToImage": None,
        "publishedAt": (NOW - age).isoformat().replace("+00:00", "Z"),
        "content": None,
        **fields,
    }


def utc(text):
    time = datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


class NewsApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.articles = []
        self.cap = 100
        self.quota = 100
        self.past_quota = error(429, "rateLimited", "You have made too many requests recently.")
        self.reach = timedelta(days=30)
        self.requests = []
        self.canned = None  # (status, body), to answer every request with

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, key, query):
        self.requests.append(query)
        if self.canned:
            return self.canned
        if key != KEY:
            return error(401, "apiKeyInvalid" if key else "apiKeyMissing", "Your key is invalid.")
        if self.quota <= 0:
            return self.past_quota
        self.quota -= 1
        since = utc(query["from"]) if "from" in query else NOW - self.reach
        until = utc(query.get("to", "9999-01-01"))
        if since < NOW - self.reach:
            return error(426, "parameterInvalid", "You are asking too far in the past.")
        size, page = int(query.get("pageSize", 100)), int(query.get("page", 1))
        if size * page > self.cap:
            return error(426, "maximumResultsReached", "You have requested too many results.")
        found = [a for a in self.articles if since <= utc(a["publishedAt"]) <= until]
        found.sort(key=lambda a: utc(a["publishedAt"]), reverse=True)
        shown = [disguised(a) for a in found[size * (page - 1) : size * page]]
        return 200, {"status": "ok", "totalResults": len(found), "articles": shown}


def disguised(article):
    """A withdrawn article keeps its place in the order, under a date of 1970."""
    if article["title"] != "[Removed]":
        return article
    return {**article, "url": "https://removed.com", "publishedAt": "1970-01-01T00:00:00Z"}


def error(status, code, message):
    return status, {"status": "error", "code": code, "message": message}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        status, body = 404, "<html>Not found</html>"
        if url.path == "/v2/everything":
            status, body = self.server.answer(self.headers["X-Api-Key"], dict(parse_qsl(url.query)))
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass
