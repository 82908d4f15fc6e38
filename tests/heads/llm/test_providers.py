"""What providers send, and how they read servers' failures, against a server on this machine."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from w2c.cli.job import Job
from w2c.heads.llm.author import NoReplyError, ProviderAuthor
from w2c.heads.llm.providers import PROVIDERS
from w2c.runs.errors import UserError

SECRETS = ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID")
BOTH = pytest.mark.parametrize("name", ["openai", "anthropic"])
FINE = {
    "choices": [{"message": {"content": "Fine."}, "finish_reason": "stop"}],
    "content": [{"type": "text", "text": "Fine."}],
    "usage": {"input_tokens": 1, "output_tokens": 1},
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, str(self.headers)))
        if (answer := self.server.answer(request)) is None:
            self.server.finished.wait()
            return
        self.send_response(answer[0])
        self.send_header("Content-Type", "application/json")
        self.send_header("Location", f"{self.server.url}/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(answer[1]).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for prefix in ("OPENAI", "ANTHROPIC"):
        monkeypatch.delenv(f"{prefix}_BASE_URL", raising=False)
        monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", "X-Gateway: private-1\nAuthorization: Bearer private-2")
        for secret in SECRETS:
            monkeypatch.setenv(f"{prefix}_{secret}", f"private-{prefix}-{secret}")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}", []
        server.answer, server.finished = lambda request: (200, FINE), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


def provider(name, url, key=None, max_tokens=16_000, timeout=300):
    pytest.importorskip(name)
    return PROVIDERS[name]("m", url, key, max_tokens, 1.0, 5, timeout, "cpu")


def failure(status, message, **more):
    return status, {"error": {"message": message, **more}}


@BOTH
def test_another_server_gets_nothing_from_the_environment_but_the_key_that_is_named(server, monkeypatch, name):
    provider(name, server.url).reply("Hello", 0)
    monkeypatch.setenv(f"{name.upper()}_BASE_URL", server.url)
    provider(name, None).reply("Hello", 0)
    provider(name, None, key="OPENAI_API_KEY").reply("Hello", 0)
    assert [headers.count("private-") for _, headers in server.seen] == [0, 0, 1]
    assert "private-OPENAI-API_KEY" in server.seen[-1][1]


@pytest.mark.parametrize(
    ("name", "url", "is_own"),
    [
        ("openai", None, True),
        ("openai", "https://eu.api.openai.com/v1", True),
        ("anthropic", "https://api.anthropic.com", True),
        ("openai", "http://api.openai.com/v1", False),
        ("openai", "https://api.openai.com.example.org/v1", False),
        ("openai", "https://api.anthropic.com/v1", False),
    ],
)
def test_only_the_providers_own_server_has_its_key(server, name, url, is_own):
    assert provider(name, url).client.api_key.startswith("private-") == is_own  # No request is made.


@BOTH
@pytest.mark.parametrize(("status", "advice"), [(307, "does not follow"), (401, "backend.api_key_env=NAME")])
def test_a_redirect_or_a_missing_key_stops_with_the_way_out(server, name, status, advice):
    server.answer = lambda request: failure(status, "Not here.")
    with pytest.raises(UserError, match=advice):
        provider(name, server.url).reply("Hello", 0)
    assert len(server.seen) == 1


@pytest.mark.parametrize("chosen", [{"base_url": "http://127.0.0.1:1"}, {"api_key_env": "HOME"}, {"provider": "local"}])
def test_a_stored_config_chooses_no_server_key_or_local_model(tmp_path, chosen):
    stored = {"format_version": 2, "command": "synth-heads", "backend": {"model": "m", **chosen}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(stored))
    with pytest.raises(UserError, match=r"To allow that, add \+backend\."):
        Job("synth-heads", {"checkpoint": str(tmp_path), "backend": {}}, [], [], str(tmp_path / "new")).execute()


@pytest.mark.parametrize(
    "complaint",
    [
        "The limit is 6000 tokens, but you requested {} output tokens and your prompt contains 900 input tokens.",
        "You requested too many tokens (900 in the messages, {} in the completion).",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 6000]",
        "The request exceeds the available context size.",
    ],
)
def test_the_cap_is_halved_however_the_server_words_its_limit(server, complaint):
    server.answer = lambda ask: (200, FINE) if (n := ask["max_tokens"]) < 6000 else failure(400, complaint.format(n))
    asked = provider("openai", server.url)
    assert (asked.reply("Hello", 0).text, asked.options["max_tokens"]) == ("Fine.", 4000)


@pytest.mark.parametrize("choice", [{"finish_reason": "error"}, {"error": {"code": 502}}, {"finish_reason": "stop"}])
def test_a_failure_that_comes_with_200_is_not_kept(server, tmp_path, choice):
    author = ProviderAuthor(provider("openai", server.url), tmp_path, 10**6, 4000)
    server.answer = lambda request: (200, {"choices": [{"message": {"content": ""}, **choice}]})
    if choice.get("finish_reason") == "stop":
        author.ask("Hello", 0, "first")
    else:
        with pytest.raises(NoReplyError, match="failed while it answered"):
            author.ask("Hello", 0, "first")
    server.answer = lambda request: (200, FINE)
    assert author.ask("Hello", 0, "first").text == "Fine."


def test_a_filtered_prompt_is_declined_and_any_other_refusal_stops(server):
    for answer in (failure(400, "Blocked.", code="content_filter"), failure(403, "Your input was flagged.")):
        server.answer = lambda request, answer=answer: answer
        assert provider("openai", server.url).reply("Hello", 0).refused
    server.answer = lambda request: failure(403, "This model is not yours.")
    with pytest.raises(UserError, match="not yours"):
        provider("openai", server.url).reply("Hello", 0)


@BOTH
def test_a_slow_reply_is_asked_for_once_and_counts_in_full(server, tmp_path, name):
    assert provider(name, server.url).client.timeout > 450  # Anthropic allows that for the default cap.
    server.answer = lambda request: None
    author = ProviderAuthor(provider(name, server.url, max_tokens=500, timeout=0.5), tmp_path, 10**6, 4000)
    with pytest.raises(NoReplyError, match=r"backend\.timeout"):
        author.ask("Hello", 0, "first")
    assert len(server.seen) <= 1
    assert author.tokens > 500


@pytest.mark.parametrize("ending", ["", "/v1", "/v1/"])
def test_anthropics_address_may_end_in_v1(server, ending):
    provider("anthropic", server.url + ending).reply("Hello", 0)
    assert server.seen[0][0] == "/v1/messages"
