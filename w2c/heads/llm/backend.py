"""The settings and the entry point of `backend=llm`, in which a language model writes the head programs."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field

from w2c.heads.evidence import Evidence, Synthesis
from w2c.heads.llm.author import Author, ProviderAuthor, default_cache
from w2c.heads.llm.candidates import CUT_OFF
from w2c.heads.llm.folder import FolderAuthor
from w2c.heads.llm.loop import Loop
from w2c.heads.llm.providers import PROVIDERS
from w2c.heads.programs import DEFAULT_SECONDS
from w2c.heads.search.backend import RuleSearch
from w2c.runs.errors import UserError
from w2c.runs.journal import Journal
from w2c.runs.progress import track
from w2c.runs.settings import settings
from w2c.tasks.text import fingerprint

_PROMPTS = "prompts"  # With provider=folder, prompts and replies lie in this folder of the run by default.


@settings
class LanguageModelLoop:
    """The settings of the loop and of its provider. `conf/backend/llm.yaml` explains each."""

    provider: Literal["openai", "anthropic", "local", "folder"] = "openai"
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    candidates: Annotated[int, Field(ge=1, le=100)] = 2
    refinements: Annotated[int, Field(ge=0, le=100)] = 1
    start_from_search: bool = False
    temperature: Annotated[float, Field(ge=0, le=2)] = 1.0
    prompt_tokens: Annotated[int, Field(ge=300)] = 4000
    max_tokens: Annotated[int, Field(ge=1)] = 16_000
    token_budget: Annotated[int, Field(ge=1)] = 3_000_000
    retries: Annotated[int, Field(ge=0, le=20)] = 5
    timeout: Annotated[float, Field(gt=0)] = 300.0
    program_seconds: Annotated[float, Field(gt=0, le=3600)] = DEFAULT_SECONDS
    cache_dir: Path | None = None
    folder: Path | None = None

    def __post_init__(self) -> None:
        if self.model is None and self.provider != "folder":
            raise UserError("backend.model must be given.")
        # These values are written to config.yaml, so the messages do not repeat them.
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise UserError("backend.api_key_env takes the name of an environment variable in capitals, not the key.")
        address = urlsplit(self.base_url or "https://")
        if address.scheme not in ("http", "https") or "@" in address.netloc or address.query:
            raise UserError(
                "backend.base_url must look like http://localhost:8000/v1, with no password or query. "
                "A key goes in the environment variable that backend.api_key_env names."
            )

    def synthesise(self, evidence: Evidence, seed: int, journal: Journal) -> Synthesis:
        """Ask for programs for each head in turn, then give each head the best of all that were valid."""
        author = self._author(evidence, journal)
        starts = RuleSearch().synthesise(evidence, seed, journal).programs if self.start_from_search else {}
        fresh_replies = self.provider != "folder" and self.cache_dir is None
        loop = Loop(evidence, author, self.prompt_tokens, self.program_seconds, seed, fresh_replies)
        with track(f"Asking {self.model or 'for programs'}", len(evidence.heads)) as progress:
            for slot, head in enumerate(evidence.heads):
                loop.explain(slot, self.candidates, self.refinements, starts.get(head))
                progress.advance(1, str(head))

        figures, notes = author.close()
        best = {head: loop.best_program(slot) for slot, head in enumerate(evidence.heads)}
        problems = {attempt["head"]: attempt["problem"] for attempt in loop.attempts}
        hint = f", at backend.max_tokens ({self.max_tokens}) or at the end of the model's context"
        reasons = {head: problems[str(head)] for head, code in best.items() if code is None}
        return Synthesis(
            {head: code for head, code in best.items() if code is not None},
            {head: reason + hint * (reason == CUT_OFF) for head, reason in reasons.items()},
            {"model": self.model, **figures, "library": len(loop.library), "attempts": loop.attempts},
            notes,
        )

    def _author(self, evidence: Evidence, journal: Journal) -> Author:
        """Return the source of replies that the settings name: a folder of files, or a provider behind a cache."""
        if self.provider == "folder":
            folder = self.folder.expanduser() if self.folder else journal.lasting_folder(_PROMPTS)
            return FolderAuthor(folder, fingerprint(f"{evidence.model.fingerprint} {evidence.fitting}"))
        provider = PROVIDERS[self.provider](
            str(self.model),
            self.base_url,
            self.api_key_env,
            self.max_tokens,
            self.temperature,
            self.retries,
            self.timeout,
            str(evidence.model.device),
        )
        provider.prepare()
        cache = (self.cache_dir or default_cache()).expanduser()
        return ProviderAuthor(provider, cache, self.token_budget, self.prompt_tokens)
