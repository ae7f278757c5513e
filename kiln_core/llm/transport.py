"""Post JSON to one address, over connections that are kept open.

This uses aiohttp because httpx looks through its whole pool for each request, which with many
requests at once costs more than all the rest of a rollout.
"""

import io
import re
import ssl
from dataclasses import dataclass
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

CONNECT_SECONDS = 10
LARGE_BYTES = 2**20
"""The size past which aiohttp warns of a body, unless it can send it in pieces."""


class NoAnswer(Exception):
    """The connection failed, or the time ran out."""


@dataclass(frozen=True)
class HttpAnswer:
    status: int
    text: str
    retry_after: str


class JsonPoster:
    """A client for one address. It follows no redirect, keeps no cookie and reads no `.netrc`."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        parts, proxies = urlsplit(url), getproxies()
        self._url, self._headers = url, {"Content-Type": "application/json", **headers}
        if parts.username is not None:  # The address's own user and password take its place.
            self._headers.pop("Authorization", None)
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        is_direct = not proxy or proxy_bypass(parts.netloc.rpartition("@")[2])
        self._proxy = None if is_direct else proxy if "://" in str(proxy) else f"http://{proxy}"
        self._tls = _system_trust() if parts.scheme == "https" else True
        self._session: aiohttp.ClientSession | None = None

    async def post(self, body: bytes, seconds: float) -> HttpAnswer:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=self._headers,
        )
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, total=seconds)
        try:
            async with self._session.post(
                self._url,
                data=io.BytesIO(body) if len(body) > LARGE_BYTES else body,
                proxy=self._proxy,
                timeout=timeout,
                allow_redirects=False,
            ) as response:
                text = (await response.read()).decode(errors="replace")
        except aiohttp.ClientError as error:
            # aiohttp quotes a proxy's address with its password, and sandboxed code reads this.
            cause = re.sub(r"(?<=//).*@", "", str(error))
            raise NoAnswer(f"the connection failed: {cause}") from None
        except TimeoutError:
            raise NoAnswer(f"it gave no answer in {seconds:.0f} s") from None
        return HttpAnswer(response.status, text, response.headers.get("Retry-After", ""))

    async def close(self) -> None:
        if self._session:
            await self._session.close()


def _system_trust() -> ssl.SSLContext:
    """Trust the system's certificates, which Python on macOS does not do by itself."""
    import httpx2

    return httpx2.create_ssl_context()
