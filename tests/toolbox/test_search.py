import os

import pytest
from ddgs.engines import ENGINES
from ddgs.http_client import HttpClient

from earnest import UsageError
from earnest.toolbox import WebSearch, web_search

DUCKDUCKGO = '<div class="body"><h2>Tides</h2><a href="https://sea.test/">High and low</a></div>'
MOJEEK = '<ul class="results"><li><h2><a href="https://moon.test/">Moon</a></h2></li></ul>'


@pytest.fixture(autouse=True)
def engines_on_loopback(site, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, engine in ENGINES["text"].items():
        monkeypatch.setattr(engine, "search_url", site.add("<p>Nothing</p>", f"/{name}"))
    real = HttpClient.request

    def request(client, method, url, **options):
        if not url.startswith(f"http://{site.host}/"):
            pytest.fail(f"A search was about to leave loopback: {url}")
        return real(client, method, url, **options)

    monkeypatch.setattr(HttpClient, "request", request)


def test_only_the_first_engine_that_answers_is_asked(site):
    site.add(DUCKDUCKGO * 3, "/duckduckgo")
    found = {"title": "Tides", "url": "https://sea.test/", "snippet": "High and low"}
    assert web_search("tides", limit=2) == [found] * 2
    assert len(site.requests) == 1


def test_a_later_engine_stands_in(site):
    site.add("", "/duckduckgo", status=429)
    site.add(MOJEEK, "/mojeek")
    assert [found["title"] for found in web_search("moon")] == ["Moon"]


@pytest.mark.parametrize("status", [202, 403, 429, 503])
def test_an_outage_never_looks_like_no_results(site, status):
    site.add("Are you a robot?", "/duckduckgo", status=status)
    with pytest.raises(ConnectionError, match=f"not working.*duckduckgo: HTTP {status}"):
        web_search("tides")


def test_an_engine_that_is_down(site):
    site.shutdown()
    site.server_close()
    with pytest.raises(ConnectionError, match="not working") as caught:
        WebSearch(["mojeek"])("tides")
    assert "tides" not in str(caught.value)


def test_empty_pages_are_not_proof_that_nothing_matches():
    with pytest.raises(LookupError, match="Either nothing matches, or"):
        web_search("tides")


def test_an_unknown_engine_is_refused():
    with pytest.raises(UsageError, match="must be some of"):
        WebSearch(["auto"])
