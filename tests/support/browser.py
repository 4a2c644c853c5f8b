"""Stands in for a browser whose user consents: it fetches an address, and follows redirects on loopback only."""

import http.client
import sys
from urllib.parse import urlsplit


def visit(address):
    while address:
        url = urlsplit(address)
        assert url.hostname in ("127.0.0.1", "localhost"), address
        connection = http.client.HTTPConnection(url.netloc)
        connection.request("GET", f"{url.path}?{url.query}".removesuffix("?"))
        address = connection.getresponse().getheader("Location")
        connection.close()


if __name__ == "__main__":
    visit(sys.argv[1])
