"""Which proxy a request goes through.

aiohttp's own `trust_env` is not used. It looks the proxy up in a thread for every request, and reads .netrc.
"""

from __future__ import annotations

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import register_secret
from coterie._types.model import is_http_url


def find_proxy(url: str) -> str | None:
    """Return the proxy that the environment names for a URL. None is used for this machine itself."""
    from urllib.request import getproxies, proxy_bypass

    destination = urlsplit(url)
    proxies = getproxies()
    proxy = proxies.get(destination.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(destination.netloc):
        return None
    if _is_near(destination.hostname or "", proxies.get("no", "")):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    if not is_http_url(proxy):
        raise ConfigError(
            "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names a proxy that is not at an http:// address."
        )
    register_secret(urlsplit(proxy).password or "")
    return proxy


def describe_proxy(proxy: str) -> str:
    """Return a proxy's host and port, without any password."""
    return urlsplit(proxy).netloc.rpartition("@")[2]


def _is_near(host: str, no_proxy: str) -> bool:
    """Return whether a host is this machine, or is in a range such as 10.0.0.0/8 that NO_PROXY lists."""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if address in ip_network(entry.strip(), strict=False):
                return True
    return address.is_loopback or address.is_unspecified
