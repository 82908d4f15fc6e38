import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from tests.tiny_models import PREVIOUS_TOKEN, heads_run, model_folder, synthesise
from w2c.heads.llm.backend import LanguageModelLoop
from w2c.heads.llm.candidates import code_of
from w2c.heads.llm.folder import FolderAuthor
from w2c.heads.llm.prompts import AttendedText, first_prompt, strongest_pairs
from w2c.heads.llm.providers import Local, Reply
from w2c.runs.errors import UserError
from w2c.sandbox import ProgramError

KEY = "sk-test-0123456789"
UNIFORM = (
    '"""Everything."""\nimport math\nimport numpy as np\ndef attend(tokens):\n    return np.ones((len(tokens),) * 2)\n'
)


def block(code):
    return f"Here you are:\n```python\n{code}```\nThat should do it."


class Handler(BaseHTTPRequestHandler):
    """Answers in OpenAI's or Anthropic's form from the server's script.

    A line of it is a text, (text, the reason for stopping), an HTTP status, or a whole answer.
    """

    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        for name, complaint in self.server.complaints.items():
            if self.server.requests[-1].get(name, 0) > self.server.limits.get(name, 0):
                return self.answer(400, {"error": {"message": complaint}})
        line = self.server.script.pop(0) if len(self.server.script) > 1 else self.server.script[0]
        text, cut = line if isinstance(line, tuple) else (line, None)
        if isinstance(line, int):
            body = {"error": {"message": f"No luck with {self.headers['Authorization'] or self.headers['X-Api-Key']}"}}
        elif isinstance(line, dict):
            body = line
        elif self.path.endswith("/messages"):
            body = {
                "content": [{"type": "text", "text": text}],
                "stop_reason": "max_tokens" if cut == "cut" else cut or "end_turn",
            }
            body["usage"] = {"input_tokens": 900, "output_tokens": 100}
        else:
            body = {"choices": [{"message": {"content": text}, "finish_reason": "length" if cut else "stop"}]}
            body["usage"] = {"total_tokens": 1000}
        self.answer(line if isinstance(line, int) else 200, body)

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("W2C_TEST_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.script, server.complaints, server.limits = [], [], {}, {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_loop(server, tmp_path):
    def run(name="run", heads=("L0H0",), provider="openai", **options):
        pytest.importorskip(provider)
        where = {"base_url": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path / "cache"}
        backend = LanguageModelLoop(provider=provider, model="m", api_key_env="W2C_TEST_KEY", **where | options)
        return synthesise("gpt2", tmp_path / name, backend=backend, heads=list(heads))

    return run


def problems(run):
    return [attempt["problem"] for attempt in run.metrics["backend"]["attempts"]]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_the_loop_survives_bad_replies_refines_and_reruns_for_nothing(server, run_loop, tmp_path, provider):
    server.script = [429, "It attends to nouns.", ("```python\ndef attend(tok", "cut"), block(PREVIOUS_TOKEN)]
    server.script += [500, 500, block(UNIFORM)]
    run = run_loop(provider=provider, candidates=3, refinements=2, retries=1)
    assert problems(run)[:3] == ["held no code that defines attend()", "was cut off before its code ended", None]
    assert problems(run)[3].startswith("did not arrive")
    refinement = server.requests[-1]["messages"][0]["content"]
    assert all(part in refinement for part in ("np.eye(len(tokens), k=-1)", "Its best text", "Its worst text"))
    code = (run.path / "programs" / "L0H0.py").read_text()
    assert "np.ones" in code
    assert "import math" not in code
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    server.requests.clear()
    again = run_loop("again", provider=provider, candidates=3, refinements=0)
    assert (server.requests, again.metrics["backend"]["new_tokens"]) == ([], 0)


def test_a_head_takes_the_best_of_the_whole_library_and_the_cap_on_tokens_holds(server, run_loop):
    server.script = [block(UNIFORM)]
    run = run_loop(
        heads=["L0H0", "L1H1"], candidates=1, refinements=0, prompt_tokens=500, max_tokens=100, token_budget=1200
    )
    assert len(server.requests) == 1
    assert "token_budget" in problems(run)[1]
    assert list(run.metrics["heads"]) == ["L0H0", "L1H1"]


def test_a_run_with_no_valid_reply_finishes_and_says_so(server, run_loop):
    server.script = [block("import socket\ndef attend(tokens):\n    return socket")]
    run = run_loop(candidates=1)
    assert run.verdict == "no programs"
    assert run.metrics["rejected"]["L0H0"].startswith("imports socket")
    assert "rejected because it imports socket" in server.requests[-1]["messages"][0]["content"]


def test_it_can_start_from_the_search(server, run_loop):
    server.script = ["No idea."]
    run = run_loop(candidates=1, start_from_search=True)
    assert run.metrics["heads"]["L0H0"]["iou"] == pytest.approx(heads_run("gpt2").metrics["heads"]["L0H0"]["iou"])
    assert "t.softmax" in server.requests[-1]["messages"][0]["content"]


@pytest.mark.parametrize(("status", "message"), [(401, "failed"), (429, "3 requests in a row")])
def test_a_server_that_keeps_refusing_stops_the_run_without_showing_the_key(server, run_loop, status, message):
    server.script = [status]
    with pytest.raises(UserError, match=message) as caught:
        run_loop(retries=0)
    assert "[key]" in str(caught.value)
    assert KEY not in str(caught.value)


def chat(message, finish="stop", **usage):
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def test_parameters_that_the_server_refuses_are_dropped_renamed_or_lowered_once(server, run_loop):
    server.script, server.limits = [block(UNIFORM)], {"max_completion_tokens": 5000}
    server.complaints = {
        "seed": 'Unknown name "seed": cannot find field.',
        "temperature": "Unsupported value: 'temperature' does not support 0.5 with this model.",
        "max_tokens": "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
        "max_completion_tokens": "'max_completion_tokens' is too large.",
    }
    assert problems(run_loop(refinements=0, temperature=0.5)) == [None, None]
    assert len(server.requests) == 5 + 2
    assert server.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}
    assert server.requests[-1]["max_completion_tokens"] == 4000


def test_replies_in_parts_refusals_and_cut_prompts_are_told_apart(server, run_loop):
    parts = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": block(UNIFORM)}]
    server.script = [
        chat({"content": None, "refusal": "No."}, prompt_tokens=4500),
        chat({"content": parts}, prompt_tokens=100),
    ]
    run = run_loop(refinements=0)
    assert problems(run) == ["was refused by the model or its content filter", None]
    long, cut = run.metrics["cautions"]
    assert "counted 4500 tokens" in long
    assert "may have cut it" in cut


def test_a_full_context_is_a_cut_and_the_verdict_names_the_key(server, run_loop):
    server.script = [("", "refusal"), ("```python\ndef att", "model_context_window_exceeded")]
    run = run_loop(provider="anthropic", refinements=0)
    assert [problem.split()[1] for problem in problems(run)] == ["refused", "cut"]
    assert "backend.max_tokens" in run.metrics["cautions"][-1]


def test_replies_that_are_all_thinking_stop_the_run_early(server, run_loop):
    server.script = [("", "cut")]
    with pytest.raises(UserError, match=r"Thinking counts towards backend\.max_tokens"):
        run_loop(candidates=9)
    assert len(server.requests) == 3


def test_the_cache_tells_apart_servers_that_the_environment_names(server, run_loop, monkeypatch):
    server.script = [block(UNIFORM)]
    for name in ("first", "second"):
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/{name}")
        run_loop(name, base_url=None, candidates=1, refinements=0)
    assert len(server.requests) == 2


def test_a_folder_gets_prompts_round_by_round_and_the_run_goes_on_from_the_replies(tmp_path):
    def go_on(**where):
        return synthesise("gpt2", **where, backend=LanguageModelLoop(provider="folder"), heads=["L0H0", "L1H1"])

    def reply(**texts):
        for name, text in texts.items():
            assert (folder / f"{name.replace('_', '-')}.prompt.txt").is_file()
            (folder / f"{name.replace('_', '-')}.reply.txt").write_bytes(text)

    folder, resumed = tmp_path / "prompts", {"run_dir": None, "checkpoint": tmp_path}
    with pytest.raises(UserError, match="replies to 4 prompts"):
        go_on(run_dir=tmp_path)
    as_notepad_saves_it = block(PREVIOUS_TOKEN).replace("\n", "\r\n").encode("utf-16")
    reply(L0H0_1=as_notepad_saves_it, L0H0_2=b"\xef\xbb\xbf", L1H1_1=b"No idea.", L1H1_2=b"\n")
    with pytest.raises(UserError, match=r"replies to 2 prompts.*L0H0-3\.reply\.txt"):
        go_on(**resumed)
    assert "Its worst text" in (folder / "L0H0-3.prompt.txt").read_text()
    assert "rejected because" in (folder / "L1H1-3.prompt.txt").read_text()
    reply(L0H0_3=block(UNIFORM).encode(), L1H1_3=b"")
    run = go_on(**resumed)
    assert [problem is None for problem in problems(run)] == [True, False, True, False, False, False]
    assert list(run.metrics["heads"]) == ["L0H0", "L1H1"]
    assert problems(run)[1] == "was skipped"
    assert go_on(run_dir=tmp_path, overwrite=True).metrics["test"] == run.metrics["test"]  # The replies are the user's.


def test_an_unset_key_or_an_unusable_cache_stops_the_run_before_any_request(server, run_loop, tmp_path, monkeypatch):
    server.script = [block(UNIFORM)]
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        run_loop(cache_dir=tmp_path / "file" / "cache")
    monkeypatch.delenv("W2C_TEST_KEY")
    with pytest.raises(UserError, match="environment variable W2C_TEST_KEY"):
        run_loop("second")
    assert server.requests == []


@pytest.mark.parametrize("options", [{"api_key_env": KEY}, {"base_url": f"http://me:{KEY}@localhost/v1"}])
def test_a_key_in_the_config_is_refused(options):
    with pytest.raises(UserError) as caught:
        LanguageModelLoop(model="m", **options)
    assert KEY not in str(caught.value)


def test_a_local_model_replies_the_same_for_the_same_seed(tmp_path):
    folder = shutil.copytree(model_folder("gpt2"), tmp_path / "chat")
    (folder / "chat_template.jinja").write_text("{{ messages[0]['content'] }}")
    provider = Local(str(folder), None, None, 8, 1.0, 0, 1.0, "cpu")
    assert provider.reply("The fox", 1) == provider.reply("The fox", 1) != provider.reply("The fox", 2)


def test_the_prompt_holds_the_top_weights_and_keeps_to_its_size():
    tokens, matrix = [f" w{at}" for at in range(20)], np.tril(np.random.default_rng(0).random((20, 20))) / 2
    matrix[0, 0], matrix[7, 3] = 1, 0.9
    pairs = strongest_pairs(tokens, matrix, causal=True)
    assert (len(pairs), pairs[0]) == (10, "' w7'[7] -> ' w3'[3] 0.90")
    assert 1800 < len(first_prompt([AttendedText(tokens, matrix)] * 50, True, 1000)) <= 2250


@pytest.mark.parametrize("before", ["", "```python\n", f"{block(UNIFORM)} No, rather:\n```python\n"])
def test_code_without_a_closing_fence_is_accepted(before):
    assert code_of(Reply(before + PREVIOUS_TOKEN, False, 0)).endswith("return matrix\n")


@pytest.mark.parametrize("fence", ["``` python", "```python title=a.py", "~~~python", "Here: ```py"])
def test_code_is_found_in_any_fence_and_prose_without_one_is_named(fence):
    reply = Reply(
        f"In one ```python block:\n{fence}\n{PREVIOUS_TOKEN}{'~~~' if '~' in fence else '```'}\nDone.", False, 0
    )
    assert code_of(reply).endswith("return matrix\n")
    with pytest.raises(ProgramError, match="no fenced block"):
        code_of(Reply(f"Here it is:\n{PREVIOUS_TOKEN}", False, 0))


def test_replies_about_other_documents_are_refused(tmp_path):
    assert FolderAuthor(tmp_path, "these").ask("Which?", 0, "L0H0-1") is None
    (tmp_path / "L0H0-1.reply.txt").write_text("This.")
    assert FolderAuthor(tmp_path, "these").close()[1] == []
    with pytest.raises(UserError, match="another model or other documents"):
        FolderAuthor(tmp_path, "those")
    (tmp_path / "asked-about.sha").unlink()
    assert "may have been written from test" in FolderAuthor(tmp_path, "those").close()[1][0]
