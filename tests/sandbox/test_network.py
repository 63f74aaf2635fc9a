import http.server
import socket
import ssl
import threading

import pytest
import trustme

from tests.sandbox.helpers import ok

CLIENTS = {
    "urllib": "import ssl, urllib.request as u\n"
    "u.urlopen(url, context=ssl.create_default_context(cafile='ca.pem')).read().decode()",
    "requests": "import requests; requests.get(url, verify='ca.pem').text",
    "httpx": "import httpx, ssl; httpx.get(url, verify=ssl.create_default_context(cafile='ca.pem')).text",
    "httpx async": "import httpx, ssl\n"
    "async with httpx.AsyncClient(verify=ssl.create_default_context(cafile='ca.pem')) as client:\n"
    "    response = await client.get(url)\nresponse.text",
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.hits += 1
        target = self.path.removeprefix("/to/")
        self.send_response(200 if target == self.path else 302)
        self.send_header("Location", target)
        self.end_headers()
        self.wfile.write(b"hello")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    servers = []

    def start(scheme="http"):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hits = 0
        if scheme == "https":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("localhost").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("client", CLIENTS)
def test_clients_reach_the_named_host_only(sandbox, serve, tmp_path, client, scheme):
    allowed, other = serve(scheme), serve(scheme)
    box = sandbox(hosts=[f"localhost:{allowed.server_port}"])
    box.add_file(tmp_path / "ca.pem")
    box.set("url", f"{scheme}://localhost:{allowed.server_port}/")
    result = ok(box, CLIENTS[client])
    assert (result.display, result.stderr, result.denials) == ("'hello'", "", ())
    for host in ("localhost", "127.0.0.1"):
        box.set("url", f"{scheme}://{host}:{other.server_port}/")
        failure = box.run(CLIENTS[client]).failure
        assert (failure.kind, failure.subject) == ("denied", "hosts"), str(failure)
        assert f"{host}:{other.server_port}. Policy `hosts` allows only localhost" in str(failure)
    assert other.hits == 0


@pytest.mark.parametrize("client", CLIENTS)
def test_by_default_no_host_is_allowed(box, serve, tmp_path, client):
    server = serve()
    box.add_file(tmp_path / "ca.pem")
    box.set("url", f"http://localhost:{server.server_port}/")
    assert "Policy `hosts` allows none" in str(box.run(CLIENTS[client]).failure)
    assert server.hits == 0


def test_a_redirect_is_checked_too(sandbox, serve):
    first, second = serve(), serve()
    box = sandbox(hosts=[f"127.0.0.1:{first.server_port}"])
    url = f"http://127.0.0.1:{first.server_port}/to/http://127.0.0.1:{second.server_port}/"
    assert box.run(f"import urllib.request as u; u.urlopen({url!r})").failure.kind == "denied"
    assert (first.hits, second.hits) == (1, 0)


def test_large_bodies_cross_intact_from_threads_and_after_a_restore(sandbox, serve):
    server = serve()
    box = sandbox(hosts=["127.0.0.1"])
    ok(box, "import os, urllib.request as u; from concurrent.futures import ThreadPoolExecutor")
    box.run("os._exit(1)")
    ok(
        box,
        f"def echo(data): return u.urlopen('http://127.0.0.1:{server.server_port}', data).read()",
    )
    code = "bodies = [os.urandom(3_000_000) for _ in range(4)]\nlist(ThreadPoolExecutor().map(echo, bodies)) == bodies"
    assert ok(box, code).display == "True"


def test_a_name_that_resolves_to_a_private_address_is_refused(sandbox, serve, monkeypatch):
    server = serve()
    looked_up = []

    def resolve(host, *arguments, **options):
        looked_up.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", 0))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    fetch = f"import urllib.request as u; u.urlopen('http://%s:{server.server_port}').read()"
    box = sandbox(hosts=["api.test"])
    assert "private address 127.0.0.1" in str(box.run(fetch % "api.test").failure)
    assert box.run(fetch % "other.test").failure.kind == "denied"
    assert (looked_up, server.hits) == (["api.test"], 0)
    assert ok(sandbox(hosts=["api.test", "127.0.0.1"]), fetch % "api.test").display == "b'hello'"


def test_a_refused_connection_is_not_a_denial(sandbox):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        code = f"import socket; socket.create_connection({unused.getsockname()})"
        failure = sandbox(hosts=["127.0.0.1"]).run(code).failure
    assert (failure.kind, failure.type) == ("code", "ConnectionRefusedError")
