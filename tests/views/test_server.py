from contextlib import closing
from http.client import HTTPConnection

import pytest
from aiohttp import web

from steelyard.records.errors import InputError
from steelyard.views.web.server import Server, make_app, render


def start(**options):
    async def page(request):
        return render(request, "error.html", heading="Hello", message=request.query.get("say", ""))

    async def mistake(request):
        raise InputError("No such <thing>.")

    app = make_app("Test", **options)
    app.add_routes([web.get("/", page), web.post("/", page), web.get("/mistake", mistake)])
    return Server(app)


def ask(server, path="/", method="GET", **headers):
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


def test_pages_escape_values_and_carry_a_strict_policy():
    with start() as server:
        page, mistake = ask(server, "/?say=%3Cb%3E"), ask(server, "/mistake")
        assert "&lt;b&gt;" in page.text and "<b>" not in page.text
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "unsafe" not in page.headers["Content-Security-Policy"]
        assert mistake.status == 400 and "No such &lt;thing&gt;." in mistake.text
        assert ask(server, "/static/theme.css").status == 200
        assert ask(server, "/static/..%2Fserver.py").status == 404


def test_other_hosts_and_origins_are_refused():
    with start() as server:
        assert ask(server, Host=f"localhost:{server.port}").status == 200
        assert ask(server, Host="[::1]:9000").status == 200
        assert ask(server, method="POST", Origin=server.origin).status == 200
        for host in ("other.test", f"localhost.other.test:{server.port}", "127.0.0.1.other.test"):
            assert ask(server, Host=host).status == 403
        for origin in ("http://other.test", "null", "http://127.0.0.1:1"):
            assert ask(server, method="POST", Origin=origin).status == 403
        assert ask(server, method="POST", Sec_Fetch_Site="cross-site").status == 403


def test_a_token_moves_from_the_link_into_a_cookie():
    with start(token="s3cret") as server:
        assert server.url.endswith("/?token=s3cret")
        assert ask(server).status == ask(server, "/?token=wr%C3%B6ng").status == 403
        moved = ask(server, "/?token=s3cret&say=hi")
        assert (moved.status, moved.headers["Location"]) == (303, "/?say=hi")
        assert ask(server, Cookie=moved.headers["Set-Cookie"].split(";")[0]).status == 200
        assert ask(server, Authorization="Bearer s3cret").status == 200


def test_serving_beyond_loopback_needs_a_token():
    with pytest.raises(InputError, match="access token"):
        make_app("Test", host="0.0.0.0")


def test_a_busy_port_is_explained():
    with start() as server, pytest.raises(InputError, match="--port 0"):
        Server(make_app("Test"), port=server.port)
