"""A name for the mock server that does not look like this machine's, for which no proxy is ever used."""

import socket

OTHER_HOST = "models.test"


def as_if_elsewhere(server, monkeypatch):
    """Return the server's URL with `OTHER_HOST` in it, which this process then resolves to the server."""
    look_up = socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        return look_up("127.0.0.1" if host == OTHER_HOST else host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return server.url.replace("127.0.0.1", OTHER_HOST)
