"""Which addresses may be fetched, and finding the addresses in a text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote

from yarl import URL

from coterie._foundation.redaction import redact

MAX_LENGTH = 2000

# An address may have brackets in pairs, as Wikipedia's do.
_LINK = re.compile(r"""https?://(?:[^\s<>"`()\[\]\\]|\([^\s<>"()]*\)|\[[\w:]*\])+""", re.IGNORECASE)
_PUNCTUATION = ".,;:!?'*_"
_END_OF_ADDRESS = re.compile(rf"[{_PUNCTUATION}/]*+(?![\w%=~-])")
_SCHEME = re.compile(r"https?://(www\.)?")
# Each of these stands for the IPv4 address in its last 32 bits.
_WRAPPING_NETWORKS = (ip_network("64:ff9b::/96"), ip_network("::/96"), ip_network("::ffff:0:0/96"))
_PUBLIC_IPV6 = ip_network("2000::/3")
# Azure serves its machines' settings at this address, which is in no private range.
_AZURE_HOST = IPv4Address("168.63.129.16")


def is_private(host: str) -> bool:
    """Return whether an IP address is anything but that of a host on the public internet."""
    address = ip_address(host.partition("%")[0])
    if isinstance(address, IPv6Address):
        if any(address in network for network in _WRAPPING_NETWORKS):
            address = IPv4Address(address.packed[-4:])
        elif address.sixtofour:
            address = address.sixtofour
        elif address not in _PUBLIC_IPV6:
            return True
    return not address.is_global or address.is_multicast or address == _AZURE_HOST


def parse_address(written: str) -> URL:
    """Return an address without its fragment, or raise ValueError with the reason that it is not fetched."""
    written = written.strip()
    if len(written) > MAX_LENGTH:
        raise ValueError(f"An address has at most {MAX_LENGTH:,} characters.")
    if redact(written) != written or redact(unquote(written)) != unquote(written):
        raise ValueError("That address holds a key, so it is not fetched.")
    try:
        url = URL(written)
        is_valid = url.scheme in ("http", "https") and bool(url.host) and url.port is not None
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError(
            f"{written!r:.200} is not a web address. Give a whole one, such as https://example.com/page."
        )
    if url.user or url.password:
        raise ValueError("An address with a name or a password in it is not fetched.")
    return url.with_fragment(None)


def is_on_hosts(url: URL, hosts: Sequence[str]) -> bool:
    """Return whether an address is on one of these hosts. "*.example.com" covers those beneath that name."""
    host = (url.raw_host or "").removesuffix(".")
    return any(host.endswith(each[1:]) if each.startswith("*.") else host == each for each in hosts)


def links_in(text: str) -> Iterator[str]:
    """Yield each address in a text, as `parse_address` writes it. A sentence may end right after one."""
    for link in _LINK.findall(text):
        for written in {link, link.rstrip(_PUNCTUATION)}:
            try:
                yield str(parse_address(written))
            except ValueError:
                continue


def loosely(text: str) -> str:
    """Return a text or an address in a form that stays the same when a site that echoes it tidies it."""
    return unquote(text.replace("\\/", "/")).casefold()


def is_written_in(text: str, link: str) -> bool:
    """Return whether a link stands in a text that `loosely` gave, other than as the start of a longer one."""
    address = _SCHEME.sub("", loosely(link), count=1).rstrip(f"{_PUNCTUATION}/")
    start = text.find(address)
    while start >= 0 and not _END_OF_ADDRESS.match(text, start + len(address)):
        start = text.find(address, start + 1)
    return start >= 0
