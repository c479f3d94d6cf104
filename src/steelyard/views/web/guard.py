"""Access control for the local web apps: host, origin and token checks, and the security headers."""

import hmac
import ipaddress
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def guard(host: str, token: str | None) -> Middleware:
    """Refuse a request that names another host, comes from another site's page, or lacks the token."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> Any:
        # Beyond loopback the machine's names are unknown, and the token does this check's job.
        if is_loopback(host) and not is_loopback(_named_host(request)):
            raise web.HTTPForbidden(text="This server answers only to localhost and 127.0.0.1.")
        if _from_another_site(request):
            raise web.HTTPForbidden(text="This server takes no requests from other sites.")
        if token:
            _admit(request, token)
        return await handler(request)

    return check


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _named_host(request: web.Request) -> str:
    named = request.headers.get("Host", "")
    name, _, port = named.rpartition(":")
    return (name if name and port.isdigit() else named).removeprefix("[").removesuffix("]")


def _from_another_site(request: web.Request) -> bool:
    if (origin := request.headers.get("Origin")) is not None:
        return origin.lower() not in (f"{scheme}://{request.host}".lower() for scheme in ("http", "https"))
    changes = request.method not in ("GET", "HEAD")
    return changes and request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")


def _admit(request: web.Request, token: str) -> None:
    """A link brings the token once. A cookie then holds it, which keeps it out of the address bar."""
    # Cookies are shared between the ports of a host.
    cookie = f"steelyard-{request.get_extra_info('sockname', ('', 0))[1]}"
    if _same(request.query.get("token", ""), token):
        if request.method != "GET":
            return
        address = "/" + str(request.rel_url.without_query_params("token")).lstrip("/")
        moved = web.HTTPSeeOther(address)
        moved.set_cookie(cookie, token, httponly=True, samesite="Lax")
        raise moved
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if not (_same(request.cookies.get(cookie, ""), token) or _same(bearer, token)):
        raise web.HTTPForbidden(text="This page needs its access token. Open the whole link that the server printed.")


def _same(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())
