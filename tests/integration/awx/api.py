"""Stands in for AWX's REST API, as far as the awx.awx modules use it. It stores what it is sent."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit


class Store:
    def __init__(self):
        self.items, self.links, self.surveys = {}, defaultdict(list), {}

    def add(self, kind, **fields):
        number = len(self.items) + 1
        url = f"/api/v2/{kind}/{number}/"
        self.items[number] = {
            "scm_revision": "",
            "summary_fields": {},
            **fields,
            "id": number,
            "type": kind.removesuffix("s"),
            "url": url,
            "related": {"survey_spec": f"{url}survey_spec/"},
        }
        return self.items[number]

    def find(self, kind, **fields):
        kind = kind.removesuffix("s").removeprefix("unified_")
        return [
            item
            for item in self.items.values()
            if item["type"] == kind and all(str(item.get(name)) == str(value) for name, value in fields.items())
        ]

    def linked(self, item, relation):
        return [self.items[number] for number in self.links[item["id"], relation]]

    def answer(self, method, path, query, body):
        kind, number, relation = [*path.removeprefix("/api/v2/").strip("/").split("/"), None, None][:3]
        item = self.items[int(number)] if number else None
        match method, item, relation:
            case "GET", None, _:
                return 200, _page(self.find(kind, **query))
            case "POST", None, _:
                return 201, self.add(kind, **body)
            case _, _, None:
                item.update(body)
                return 200, item
            case "GET", _, "survey_spec":
                return 200, self.surveys.get(item["id"], {})
            case "POST", _, "survey_spec":
                self.surveys[item["id"]] = body
                return 200, {}
            case "POST", _, "create_approval_template":
                approval = self.add("workflow_approval_templates", **body)
                item["unified_job_template"], item["related"]["unified_job_template"] = approval["id"], approval["url"]
                return 201, approval
            case "GET", _, _:
                return 200, _page(self.linked(item, relation))
        self.links[item["id"], relation].append(body["id"])
        return 204, None


def _page(items):
    return {"count": len(items), "next": None, "results": items}


@contextmanager
def serving(store):
    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply = store.answer(self.command, url.path, dict(parse_qsl(url.query)), json.loads(sent or "{}"))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"" if reply is None else json.dumps(reply).encode())

        do_GET = do_POST = do_PATCH = handle_any

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
