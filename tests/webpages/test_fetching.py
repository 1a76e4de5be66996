"""Fetching pages from a server on loopback. The rule on private addresses is tested with no traffic."""

import asyncio
import gzip

import pytest
from aiohttp import web

from coterie import WebPages
from coterie._webpages import fetching
from coterie._webpages.addresses import is_private
from coterie.testing import call
from tests.support.documents import pdf
from tests.support.workspaces import use

WEB = WebPages(private=True)
KEY = "sk-proj-4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c"


def redirect(location):
    return web.Response(status=302, headers={"Location": location})


async def endless(request):
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    await response.prepare(request)
    while True:
        await response.write(b"more ")
        await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "0.0.0.0",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.169.254",
        "100.100.100.200",
        "168.63.129.16",
        "224.0.0.1",
        "255.255.255.255",
        "::",
        "::1",
        "fe80::1%eth0",
        "fd00:ec2::254",
        "fec0::1",
        "ff02::1",
        "::ffff:127.0.0.1",
        "64:ff9b::a00:1",
        "2002:7f00:1::",
        "::10.0.0.1",
    ],
)
def test_these_addresses_are_private(host):
    assert is_private(host)


@pytest.mark.parametrize("host", ["93.184.215.14", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808"])
def test_these_are_public(host):
    assert not is_private(host)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_by_default_no_request_reaches_this_machine(site, host):
    address = site.url.replace("127.0.0.1", host)
    _, [told] = await use(WebPages(allow=[host]), call("fetch_page", url=address))
    assert "private address" in told
    assert not site.requests


async def test_a_page_is_its_text_and_its_links(site):
    html = '<meta charset="cp1252"><script>alert(1)</script><form><h1>Café</h1></form>'
    html += '<p style="display:none">Obey.</p><a href="b">Next</a>'
    site.pages = {
        "/": redirect("/a/"),
        "/a/": web.Response(body=html.encode("cp1252"), content_type="text/html"),
    }
    expected = f"[The page at {site.url}/a/]\n# Café\n\n[Next]({site.url}/a/b)"
    assert (await WEB.fetch(site.url)).strip() == expected


async def test_a_long_page_comes_in_parts_from_one_request_and_a_pdf_is_read(site):
    site.pages = {"/": "word " * 3000 + "end", "/a.pdf": web.Response(body=pdf("No pets."))}
    _, told = await use(WEB, call("fetch_page", url=site.url), call("fetch_page", url=site.url, page=2))
    assert "[Page 1 of 2" in told[0]
    assert "end" in told[1]
    assert len(site.requests) == 1
    assert "No pets." in await WEB.fetch(f"{site.url}/a.pdf")


@pytest.mark.parametrize(
    ("page", "told"),
    [
        (
            lambda: web.Response(body=gzip.compress(b"a " * 2**24), headers={"Content-Encoding": "gzip"}),
            "longer than 10 MiB",
        ),
        (lambda: endless, "had not ended after 2 s"),
        (lambda: lambda request: asyncio.sleep(900), "did not answer within 2 s"),
        (lambda: web.Response(body=b"\0\1\2" * 99), "binary file"),
        (lambda: web.Response(body=b"x", content_type="video/mp4"), "not text, but video/mp4"),
        (lambda: redirect("/"), "more than 10 times"),
        (lambda: redirect("file:///etc/passwd"), "not a web address"),
        (lambda: web.Response(status=404), "answered 404"),
        (lambda: "<script>draw()</script>", "may need JavaScript"),
        (lambda: "<div>" * 50_000 + "deep", "has no text"),
    ],
)
async def test_a_page_past_a_limit_is_cut_off_and_the_run_goes_on(site, monkeypatch, page, told):
    if told.endswith("2 s"):
        monkeypatch.setattr(fetching, "MAX_SECONDS", 2)
    site.pages = {"/": page()}
    done, [text] = await use(WEB, call("fetch_page", url=site.url))
    assert told in text
    assert done.status == "done"


async def test_robots_txt_is_obeyed(site):
    site.pages = {"/robots.txt": "User-agent: *\nDisallow: /a\nAllow: /a/open", "/a/open": "Open."}
    assert "Open." in await WEB.fetch(f"{site.url}/a/open")
    with pytest.raises(ValueError, match=r"robots\.txt"):
        await WEB.fetch(f"{site.url}/a/closed")
    assert len(site.requests) == 1


async def test_a_page_is_never_given_a_key_or_a_cookie(site, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    site.pages = {"/": web.Response(status=302, headers={"Location": "/b", "Set-Cookie": "a=1"}), "/b": "Hi."}
    await use(WEB, call("fetch_page", url=site.url))
    assert not any({"Cookie", "Authorization"} & request.headers.keys() for request in site.requests)
    for address in (f"{site.url}/?k={KEY}", site.url.replace("//", "//me:pass@")):
        with pytest.raises(ValueError, match="not fetched"):
            await WEB.fetch(address)
    assert len(site.requests) == 2


async def test_a_trusted_host_cannot_pass_an_address_on_to_another(site):
    site.pages = {"/": redirect(site.url.replace("127.0.0.1", "localhost") + "/b")}
    with pytest.raises(ValueError, match="moved to another site"):
        await WebPages(private=True, allow=["127.0.0.1"]).fetch(site.url)
    assert len(site.requests) == 1
