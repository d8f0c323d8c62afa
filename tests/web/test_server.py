"""The server and the access rules that every page shares."""

import base64
import json
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from starlette.routing import Route

from flawline import FlawlineError
from flawline.config.base import Section
from flawline.web.app import json_reply, page_app, post_route
from flawline.web.server import Server

JSON = {"Content-Type": "application/json"}
TOKEN = "a-token-of-enough-length"


class Note(Section):
    text: str


@pytest.fixture
def notes():
    return []


@pytest.fixture
def serve(notes):
    routes = [
        Route("/notes", lambda request: json_reply(notes)),
        post_route("/add", Note, lambda note: notes.append(note.text)),
    ]
    with ExitStack() as stack:

        def serve(token=None, port=0, **options):
            server = Server(page_app(routes, token, max_body=100), "127.0.0.1", port, **options)
            return stack.enter_context(closing(server))

        yield serve


def ask(server, path, body=None, headers=JSON):
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        reply = connection.getresponse()
        reply.body = reply.read()
        return reply


def test_other_sites_can_neither_change_nor_read(serve, notes):
    server, note = serve(), '{"text": "hello"}'
    foreign = [
        {"Origin": "http://elsewhere.test"},
        {"Origin": "null"},
        {"Content-Type": "text/plain"},
        {"Host": "rebound.test"},
    ]
    assert {ask(server, "/add", note, JSON | headers).status for headers in foreign} == {403}
    assert ask(server, "/notes", headers={"Host": "127.0.0.1.rebound.test"}).status == 403
    assert ask(server, "/add").status == 405 and not notes
    assert ask(server, "/add", note).status == 200 and notes == ["hello"]
    assert "frame-ancestors 'none'" in ask(server, "/notes").headers["Content-Security-Policy"]


def test_a_token_guards_every_request(serve):
    server = serve(TOKEN)
    for password, status in [("", 401), ("wrong é", 401), (TOKEN, 200)]:
        login = JSON | {"Authorization": "Basic " + base64.b64encode(f":{password}".encode()).decode()}
        assert ask(server, "/notes", headers=login).status == status
        assert ask(server, "/add", '{"text": ""}', login).status == status
    assert ask(server, "/notes", headers={"Authorization": "Basic ?x"}).status == 401


def test_bad_requests_get_their_reason(serve, notes):
    server = serve()
    for body, reason in [
        ("{", "not JSON"),
        ("[1]", "dictionary"),
        ('{"text": "", "x": 1}', "x: unknown key"),
    ]:
        reply = ask(server, "/add", body)
        assert reply.status == 400 and reason in json.loads(reply.body)["error"]
    assert ask(server, "/add", json.dumps({"text": "long" * 30})).status == 413
    assert json.loads(ask(server, "/nothing").body) == {"error": "Not Found"}
    assert not notes


def test_a_taken_port_is_named_or_passed_over_and_a_closed_one_is_free(serve):
    first = serve()
    with pytest.raises(FlawlineError, match=f"page on 127.0.0.1:{first.port}"):
        serve(port=first.port)
    assert serve(port=None, usual_port=first.port).port != first.port
    ask(first, "/notes")
    first.close()
    assert ask(serve(port=first.port), "/notes").status == 200


def test_on_windows_the_port_is_taken_exclusively(serve, monkeypatch):
    # A harmless option stands in for the one that only Windows has.
    monkeypatch.setattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_KEEPALIVE, raising=False)
    listener = serve().socket
    assert listener.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert not listener.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)
