"""Gets the replies to the loop's prompts from a provider, with a cache of replies and a budget of tokens."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Protocol

from w2c.heads.llm.providers import CHARACTERS_PER_TOKEN, BusyError, Provider, Reply
from w2c.runs.errors import UserError
from w2c.runs.writing import write_atomic

SKIPPED = "was skipped"
_FAILURES_IN_A_ROW = 3  # The run stops after this many failed or empty replies in a row.
_MOST_CHARACTERS_PER_TOKEN = 4.0  # Prose has about this many. A server that counts fewer tokens has dropped some.


class NoReplyError(Exception):
    """This prompt got no reply, and the run goes on."""


def default_cache() -> Path:
    """Return the folder in which replies are cached unless `backend.cache_dir` names another."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "w2c" / "replies"


class Author(Protocol):
    """An author answers the loop's prompts. It is a provider, or the user with a chat window."""

    def ask(self, prompt: str, seed: int, name: str) -> Reply | None:
        """Return the reply to the prompt called `name`, or None if it is to come later. May raise NoReplyError."""

    def close(self) -> tuple[dict[str, object], list[str]]:
        """Return metrics for the run, and notes for the user."""


class ProviderAuthor:
    """Asks a provider, unless the cache has the reply, until the budget of tokens is spent.

    Cached replies count towards the budget too, so that a rerun stops at the same place and gives the same programs.
    """

    def __init__(self, provider: Provider, cache: Path, token_budget: int, prompt_tokens: int) -> None:
        cache.mkdir(parents=True, exist_ok=True)  # If this fails, let it be before a reply is paid for.
        self._provider, self._cache, self._budget = provider, cache, token_budget
        self._prompt_tokens = prompt_tokens
        self._failures = self._empty = 0
        self._notes: dict[str, str] = {}
        self.tokens = 0
        self.new_tokens = 0

    def ask(self, prompt: str, seed: int, name: str) -> Reply:
        """Return the reply to `prompt`. Raises NoReplyError if the budget is spent or the server is busy."""
        provider = self._provider
        if self.tokens + len(prompt) / CHARACTERS_PER_TOKEN + provider.max_tokens > self._budget:
            raise NoReplyError(f"was not asked for: backend.token_budget ({self._budget}) is spent")
        request = [type(provider).__name__, provider.address, provider.model, provider.max_tokens]
        digest = hashlib.sha256(json.dumps([*request, provider.temperature, seed, prompt]).encode()).hexdigest()
        path = self._cache / f"{digest}.json"
        if (reply := _read(path)) is None:
            reply = self._request(prompt, seed)
            write_atomic(path, json.dumps(reply._asdict()))
            self.new_tokens += reply.tokens
        self.tokens += reply.tokens
        self._check_sizes(prompt, reply)
        return reply

    def close(self) -> tuple[dict[str, object], list[str]]:
        """Return the numbers of tokens that were used, and notes on prompts that did not have their planned size."""
        return {"tokens": self.tokens, "new_tokens": self.new_tokens}, list(self._notes.values())

    def _check_sizes(self, prompt: str, reply: Reply) -> None:
        """Stop paying for replies that end before they begin, and note prompts that did not have their planned size."""
        self._empty = self._empty + 1 if reply.cut_off and not reply.text.strip() else 0
        if self._empty >= _FAILURES_IN_A_ROW:
            raise UserError(
                f"{self._empty} replies in a row were cut off before their first word. Thinking counts towards "
                f"backend.max_tokens ({self._provider.max_tokens}): start a new run with a higher one, or give the "
                "server a longer context."
            )
        if reply.prompt_tokens > self._prompt_tokens:
            self._notes["long"] = (
                f"The server counted {reply.prompt_tokens} tokens in a prompt, where backend.prompt_tokens is "
                f"{self._prompt_tokens}. If its context is small, lower that."
            )
        if 0 < reply.prompt_tokens < len(prompt) / _MOST_CHARACTERS_PER_TOKEN:
            self._notes["cut"] = (
                f"The server counted only {reply.prompt_tokens} tokens in a prompt of {len(prompt)} characters, so it "
                "may have cut it. Give it a longer context, or lower backend.prompt_tokens."
            )

    def _request(self, prompt: str, seed: int) -> Reply:
        """Ask the provider once. A failure costs only this reply, unless too many come in a row."""
        try:
            reply = self._provider.reply(prompt, seed)
        except BusyError as error:
            self._failures += 1
            self.tokens += error.tokens
            self.new_tokens += error.tokens
            if self._failures >= _FAILURES_IN_A_ROW:
                raise UserError(
                    f"{self._failures} requests in a row failed, after retries. The last: {error}"
                ) from None
            raise NoReplyError(f"did not arrive: {error}") from None
        self._failures = 0
        return reply


def _read(path: Path) -> Reply | None:
    with contextlib.suppress(OSError, ValueError, TypeError):  # A damaged entry is asked for again.
        reply = Reply(**json.loads(path.read_text(encoding="utf-8")))
        if reply.text or reply.cut_off or reply.refused:  # A reply that is empty for no reason was a server's fault.
            return reply
    return None
