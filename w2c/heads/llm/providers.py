"""Providers turn a prompt into a reply: an OpenAI-compatible server, Anthropic, or a local model."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from w2c.heads.llm.connection import ReplyTimeout, http_client
from w2c.runs.errors import UserError
from w2c.runs.extras import require

CHARACTERS_PER_TOKEN = 2.2  # Prompts are mostly numbers and quotes, which take more tokens than prose.
_CUT_OFF = ("length", "max_tokens", "model_context_window_exceeded")
_CAPS = ("max_tokens", "max_completion_tokens")  # OpenAI's own models want the second, and some servers ignore it.
_OPENAI_HOSTS = (".openai.com", ".azure.com")
_TOO_LARGE = re.compile(r"too large|context|less than|at most|exceed|range|> \d")
_FILTERED = re.compile(r"content[ _](filter|policy|management)|moderation|flagged", re.IGNORECASE)
_SHORTEST_CAP = 256  # No program fits in fewer tokens.
_TOKENS_PER_TIMEOUT = 10_000  # A longer reply gets more time in proportion. Anthropic allows 281 s for this many.
_SHORTEST_SECRET = 8  # A key of fewer characters is a placeholder such as "x", which occurs in any text.
_LONGEST_COMPLAINT = 300  # This many characters of a server's error message are shown.


class Reply(NamedTuple):
    """A language model's answer to one prompt."""

    text: str
    cut_off: bool
    tokens: int  # The prompt and the reply are counted together.
    prompt_tokens: int = 0  # This is the server's own count, or 0 if it gave none.
    refused: bool = False


class BusyError(Exception):
    """The server kept refusing or failing in a way that may pass, such as 429."""

    def __init__(self, cause: str, tokens: int = 0) -> None:
        """`tokens` is the most that the server may bill for the failed request."""
        super().__init__(cause)
        self.tokens = tokens


@dataclass(frozen=True)
class Provider:
    """A source of replies, with the settings of `backend=llm` that concern it."""

    model: str
    base_url: str | None
    api_key_env: str | None
    max_tokens: int
    temperature: float
    retries: int
    timeout: float
    device: str

    @property
    def address(self) -> str | None:
        """The URL that requests go to, or None for the provider's own service."""
        return self.base_url

    def prepare(self) -> object:
        """Set up the client or the model, so that a missing key, library or model is reported before any work."""
        raise NotImplementedError

    def reply(self, prompt: str, seed: int) -> Reply:
        """Return the answer to `prompt`. Raises BusyError for a failure that may pass, and else UserError."""
        raise NotImplementedError


class _Remote(Provider):
    """A server that is asked through a provider's official client, which also does the retries and the back-off."""

    library: str
    client_class: str
    own_host: str
    key_header: tuple[str, str]  # The header's name, and what stands before the key in its value.

    @property
    def address(self) -> str | None:
        return self.base_url or os.environ.get(f"{self.library.upper()}_BASE_URL") or None

    def prepare(self) -> object:
        return self.client

    @cached_property
    def client(self) -> Any:
        """The official client. A server that is not the provider's own gets no key but the one that the user named."""
        if self._key_variable and not self._key:
            raise UserError(f"Put the API key in the environment variable {self._key_variable}.")
        library, (header, scheme) = require(self.library, "llm"), self.key_header
        key = self._key or "none"  # A local server needs no key, but the clients insist on one.
        return getattr(library, self.client_class)(
            api_key=key,
            base_url=self.client_address(),
            max_retries=self.retries,
            timeout=self.timeout * max(1, self.max_tokens / _TOKENS_PER_TIMEOUT),
            http_client=http_client(library, None if self._is_own_server else {header: scheme + key}),
        )

    def client_address(self) -> str | None:
        """Return the address in the form that the official client takes."""
        return self.address

    @property
    def _is_own_server(self) -> bool:
        url = urlsplit(self.address or f"https://{self.own_host}")
        return url.scheme == "https" and f".{url.hostname}".endswith(f".{self.own_host}")

    @property
    def _key_variable(self) -> str | None:
        return self.api_key_env or (f"{self.library.upper()}_API_KEY" if self._is_own_server else None)

    @property
    def _key(self) -> str:
        return os.environ.get(self._key_variable or "", "").strip()

    def without_key(self, text: str) -> str:
        """Return `text` with the key masked, since servers echo it in their error messages."""
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text

    @cached_property
    def options(self) -> dict[str, Any]:
        """The optional parameters of a request, as far as the server has not refused them."""
        return {"max_tokens": self.max_tokens}

    def ask(self, prompt: str, options: dict[str, Any]) -> Reply:
        """Send one request with these parameters, and read its answer."""
        raise NotImplementedError

    def reply(self, prompt: str, seed: int) -> Reply:
        """Ask until the server accepts the parameters. One that it refuses is lowered, renamed or dropped for good."""
        errors = require(self.library, "llm")
        while True:
            try:
                return self.ask(prompt, self.options | ({"seed": seed} if "seed" in self.options else {}))
            except errors.APIError as error:
                status, complaint = getattr(error, "status_code", 0), self.without_key(str(error))
                if status in (400, 403) and _FILTERED.search(f"{complaint} {error.body}"):
                    return Reply("", cut_off=False, tokens=0, refused=True)
                if status in (408, 429) or status >= 500 or isinstance(error, errors.APITimeoutError):
                    raise BusyError(complaint[:_LONGEST_COMPLAINT]) from None
                if status not in (400, 422) or not self._give_way(complaint):
                    raise UserError(self._refusal(status, complaint[:_LONGEST_COMPLAINT])) from None
            except ReplyTimeout:
                cause = f"there was no answer in {self.client.timeout:g} seconds; raise backend.timeout"
                raise BusyError(cause, round(len(prompt) / CHARACTERS_PER_TOKEN) + self.max_tokens) from None
            except (AttributeError, LookupError, TypeError, ValueError):
                raise BusyError("the answer was not a chat reply") from None

    def _give_way(self, complaint: str) -> bool:
        """Change the parameter that `complaint` is about, and return whether there was one that could be changed."""
        options, words = self.options, set(re.findall(r"\w+", complaint.lower()))
        cap = next(name for name in _CAPS if name in options)
        is_about_cap = bool(words & {*_CAPS, str(options[cap]), "context"})
        if not (is_about_cap and _TOO_LARGE.search(complaint)):
            if cap == _CAPS[0] and _CAPS[1] in words:
                options[_CAPS[1]] = options.pop(cap)
                return True
            if refused := words & {"seed", "temperature"} & options.keys():
                for name in refused:
                    del options[name]
                return True
        if is_about_cap:
            options[cap] //= 2
        return is_about_cap and options[cap] >= _SHORTEST_CAP

    def _refusal(self, status: int, complaint: str) -> str:
        message = f"The request to {self.client.base_url} failed: {complaint}"
        if 300 <= status < 400:
            return f"{message} It is a redirect, which w2c does not follow. Give the new address as backend.base_url."
        if status in (401, 403) and not self._key_variable:
            return f"{message} No key was sent. Name the variable with this server's key as backend.api_key_env=NAME."
        return message


class OpenAICompatible(_Remote):
    """OpenAI's service, or any server with its API for chat completions."""

    library, client_class, own_host, key_header = "openai", "OpenAI", "api.openai.com", ("Authorization", "Bearer ")

    @cached_property
    def options(self) -> dict[str, Any]:
        cap = _CAPS[self.client.base_url.host.endswith(_OPENAI_HOSTS)]
        return {cap: self.max_tokens, "temperature": self.temperature, "seed": None}

    def ask(self, prompt: str, options: dict[str, Any]) -> Reply:
        answer = self.client.chat.completions.create(model=self.model, messages=_messages(prompt), **options)
        choice = answer.choices[0]
        if (fault := getattr(choice, "error", None)) or choice.finish_reason == "error":
            raise BusyError(self.without_key(f"the server failed while it answered ({fault})")[:_LONGEST_COMPLAINT])
        content = choice.message.content or ""
        if isinstance(content, list):  # Some servers send parts, with the thinking as one of them.
            content = "".join(part["text"] for part in content if part["type"] == "text")
        tokens = getattr(answer.usage, "total_tokens", None) or len(prompt + content) / CHARACTERS_PER_TOKEN
        return Reply(
            self.without_key(content),
            cut_off=choice.finish_reason in _CUT_OFF,
            tokens=int(tokens),
            prompt_tokens=getattr(answer.usage, "prompt_tokens", None) or 0,
            refused=bool(choice.message.refusal) or choice.finish_reason == "content_filter",
        )


class Anthropic(_Remote):
    """Anthropic's service, or any server with its API for messages."""

    library, client_class, own_host, key_header = "anthropic", "Anthropic", "api.anthropic.com", ("X-Api-Key", "")

    def client_address(self) -> str | None:
        """Return the address without a final `/v1`, which Anthropic's client adds by itself."""
        return self.address and self.address.rstrip("/").removesuffix("/v1")

    def ask(self, prompt: str, options: dict[str, Any]) -> Reply:
        answer = self.client.messages.create(model=self.model, messages=_messages(prompt), **options)
        return Reply(
            self.without_key("".join(block.text for block in answer.content if block.type == "text")),
            cut_off=answer.stop_reason in _CUT_OFF,
            tokens=answer.usage.input_tokens + answer.usage.output_tokens,
            prompt_tokens=answer.usage.input_tokens,
            refused=answer.stop_reason == "refusal",
        )


class Local(Provider):
    """A transformers model with a chat template."""

    def prepare(self) -> object:
        return self._loaded

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        import torch
        import transformers

        from w2c.models.pretrained.checkpoints import PLAIN_OUTPUTS, loading
        from w2c.models.pretrained.kernels import use_fast_kernels

        dtype = torch.float32 if self.device == "cpu" else "auto"
        with loading(self.model):
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.model, trust_remote_code=False)
            network: Any = transformers.AutoModelForCausalLM.from_pretrained(
                self.model, use_safetensors=True, trust_remote_code=False, dtype=dtype, **PLAIN_OUTPUTS
            )
        if tokenizer.chat_template is None:
            raise UserError(f"{self.model} has no chat template. backend.model must be an instruction-tuned model.")
        use_fast_kernels(network.to(self.device).eval())
        return network, tokenizer

    def reply(self, prompt: str, seed: int) -> Reply:
        import torch

        network, tokenizer = self._loaded
        inputs = tokenizer.apply_chat_template(_messages(prompt), add_generation_prompt=True, return_tensors="pt")
        length = inputs["input_ids"].shape[1]
        room = getattr(network.config, "max_position_embeddings", length + self.max_tokens)
        if (cap := min(self.max_tokens, room - length)) < min(self.max_tokens, _SHORTEST_CAP):
            raise UserError(f"{self.model} has {room} positions, and a prompt {length}. Lower backend.prompt_tokens.")
        sampling = {"do_sample": True, "temperature": self.temperature} if self.temperature else {"do_sample": False}
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            output = network.generate(**inputs.to(self.device), max_new_tokens=cap, **sampling)[0]
        text = tokenizer.decode(output[length:], skip_special_tokens=True)
        return Reply(text, len(output) - length >= cap, len(output), length)


def _messages(prompt: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}]


PROVIDERS: dict[str, type[Provider]] = {"openai": OpenAICompatible, "anthropic": Anthropic, "local": Local}
