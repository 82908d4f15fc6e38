"""A provider behind a cache of replies and a cap on tokens."""

import contextlib
import hashlib
import json
import os
from pathlib import Path

from w2c.heads.llm.providers import CHARACTERS_PER_TOKEN, BusyError, Provider, Reply
from w2c.runs.atomic import write_atomic
from w2c.runs.errors import UserError

_FAILURES_IN_A_ROW = 3


class NoReplyError(Exception):
    """This prompt got no reply, and the run goes on."""


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "w2c" / "replies"


class Author:
    """Asks a provider, unless the cache has the reply, until the budget of tokens is spent.

    Cached replies count towards the budget too, so that a rerun stops at the same place and gives the same programs.
    """

    def __init__(self, provider: Provider, cache: Path, token_budget: int) -> None:
        cache.mkdir(parents=True, exist_ok=True)  # If this fails, let it be before a reply is paid for.
        self._provider, self._cache, self._budget = provider, cache, token_budget
        self._failures = 0
        self.tokens = 0
        self.new_tokens = 0

    def ask(self, prompt: str, seed: int) -> Reply:
        """The reply to `prompt`. Raises NoReplyError if the budget is spent or the server is busy."""
        provider = self._provider
        if self.tokens + len(prompt) / CHARACTERS_PER_TOKEN + provider.max_tokens > self._budget:
            raise NoReplyError(f"was not asked for: backend.token_budget ({self._budget}) is spent")
        request = [type(provider).__name__, provider.base_url, provider.model, provider.max_tokens]
        digest = hashlib.sha256(json.dumps([*request, provider.temperature, seed, prompt]).encode()).hexdigest()
        path = self._cache / f"{digest}.json"
        if (reply := _read(path)) is None:
            reply = self._request(prompt, seed)
            write_atomic(path, json.dumps(reply._asdict()))
            self.new_tokens += reply.tokens
        self.tokens += reply.tokens
        return reply

    def _request(self, prompt: str, seed: int) -> Reply:
        try:
            reply = self._provider.reply(prompt, seed)
        except BusyError as error:
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW:
                raise UserError(
                    f"{self._failures} requests in a row failed, after retries. The last: {error}"
                ) from None
            raise NoReplyError(f"did not arrive: {error}") from None
        self._failures = 0
        return reply


def _read(path: Path) -> Reply | None:
    with contextlib.suppress(OSError, ValueError, TypeError):  # A damaged entry is asked for again.
        return Reply(**json.loads(path.read_text(encoding="utf-8")))
    return None
