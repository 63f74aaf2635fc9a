import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Site(ThreadingHTTPServer):
    """A loopback web server. A page is a body with headers, or a function that writes one."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.pages = {}
        self.requests = []

    def add(self, body, path=None, status=200, **headers):
        path = path or f"/{len(self.pages)}"
        self.pages[path] = status, {"Content_Type": "text/html"} | headers, body
        return f"http://{self.host}{path}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.headers["Host"], self.path))
        status, headers, body = self.server.pages.get(self.path.split("?")[0], (404, {}, b""))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        with contextlib.suppress(OSError):
            if callable(body):
                body(self.wfile)
            else:
                self.wfile.write(body.encode() if isinstance(body, str) else body)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def start_site():
    with contextlib.ExitStack() as sites:

        def start(tls=None):
            site = sites.enter_context(Site(tls))
            threading.Thread(target=site.serve_forever, args=[0.01]).start()
            sites.callback(site.shutdown)
            return site

        yield start


@pytest.fixture
def site(start_site):
    return start_site()
