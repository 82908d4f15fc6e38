"""One prompt in, one reply out: from an OpenAI-compatible server, from Anthropic, or from a local model."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from w2c.runs.errors import UserError
from w2c.runs.extras import require

CHARACTERS_PER_TOKEN = 2.2  # Prompts are mostly numbers and quotes, which take more tokens than prose.
_CUT_OFF = ("length", "max_tokens", "model_context_window_exceeded")
_CAPS = ("max_tokens", "max_completion_tokens")  # OpenAI's own models want the second, and some servers ignore it.
_OPENAI_HOSTS = (".openai.com", ".azure.com")
_TOO_LARGE = re.compile(r"too large|context length|less than|at most|> \d")
_SHORTEST_CAP = 256  # Tokens. No program fits in fewer.


class Reply(NamedTuple):
    text: str
    cut_off: bool
    tokens: int  # Of the prompt and the reply together.
    prompt_tokens: int = 0  # As the server counted them, if it did.
    refused: bool = False


class BusyError(Exception):
    """The server kept refusing or failing in a way that may pass, such as 429."""


@dataclass(frozen=True)
class Provider:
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
        """Where requests go, if not to the provider's own service."""
        return self.base_url

    def prepare(self) -> object:
        """Set up the client or the model, so that a missing key, library or model is reported before any work."""
        raise NotImplementedError

    def reply(self, prompt: str, seed: int) -> Reply:
        """The answer to `prompt`. Raises BusyError for a failure that may pass, and UserError for any other."""
        raise NotImplementedError


class _Remote(Provider):
    """Retries, with back-off and Retry-After, are the official client's own."""

    library: str
    client_class: str
    default_key_env: str

    @property
    def address(self) -> str | None:
        return self.base_url or os.environ.get(f"{self.library.upper()}_BASE_URL") or None

    def prepare(self) -> object:
        return self.client

    @cached_property
    def client(self) -> Any:
        if not self._key and (self.api_key_env or self.address is None):
            raise UserError(f"Put the API key in the environment variable {self.api_key_env or self.default_key_env}.")
        factory = getattr(require(self.library, "llm"), self.client_class)
        key = self._key or "none"  # A local server needs no key, but the clients insist on one.
        return factory(api_key=key, base_url=self.address, max_retries=self.retries, timeout=self.timeout)

    @property
    def _key(self) -> str:
        return os.environ.get(self.api_key_env or self.default_key_env, "").strip()

    def without_key(self, text: str) -> str:
        """Servers echo keys in their error messages. A placeholder such as "x" is no secret, and occurs everywhere."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    @cached_property
    def options(self) -> dict[str, Any]:
        """The optional parameters of a request, as far as the server has not refused them."""
        return {"max_tokens": self.max_tokens}

    def request(self, create: Callable[..., Any], prompt: str, seed: int) -> Any:
        """Call `create`. A parameter that the server refuses is lowered, renamed or dropped, for good."""
        while True:
            options = self.options | ({"seed": seed} if "seed" in self.options else {})
            try:
                return create(model=self.model, messages=[{"role": "user", "content": prompt}], **options)
            except require(self.library, "llm").APIStatusError as error:
                if error.status_code not in (400, 422) or not self._give_way(str(error)):
                    raise

    def _give_way(self, complaint: str) -> bool:
        """Change the parameter that `complaint` names, if there is one and it can be changed."""
        options, words = self.options, set(re.findall(r"\w+", complaint.lower()))
        cap = next(name for name in _CAPS if name in options)
        if words & set(_CAPS) and _TOO_LARGE.search(complaint):
            options[cap] //= 2
            return bool(options[cap] >= _SHORTEST_CAP)
        if cap == _CAPS[0] and _CAPS[1] in words:
            options[_CAPS[1]] = options.pop(cap)
            return True
        refused = words & {"seed", "temperature"} & options.keys()
        for name in refused:
            del options[name]
        return bool(refused)

    @contextmanager
    def failures(self) -> Iterator[None]:
        errors = require(self.library, "llm")
        try:
            yield
        except errors.APIError as error:
            status, message = getattr(error, "status_code", 0), self.without_key(str(error))[:300]
            if status in (408, 429) or status >= 500 or isinstance(error, errors.APITimeoutError):
                raise BusyError(message) from None
            raise UserError(f"The request to {self.client.base_url} failed: {message}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise BusyError("the answer was not a chat reply") from None


class OpenAICompatible(_Remote):
    library, client_class, default_key_env = "openai", "OpenAI", "OPENAI_API_KEY"

    @cached_property
    def options(self) -> dict[str, Any]:
        cap = _CAPS[self.client.base_url.host.endswith(_OPENAI_HOSTS)]
        return {cap: self.max_tokens, "temperature": self.temperature, "seed": None}

    def reply(self, prompt: str, seed: int) -> Reply:
        with self.failures():
            answer = self.request(self.client.chat.completions.create, prompt, seed)
            choice = answer.choices[0]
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
    library, client_class, default_key_env = "anthropic", "Anthropic", "ANTHROPIC_API_KEY"

    def reply(self, prompt: str, seed: int) -> Reply:
        with self.failures():
            answer = self.request(self.client.messages.create, prompt, seed)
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

        from w2c.lm.kernels import use_fast_kernels
        from w2c.lm.loading import PLAIN_OUTPUTS, loading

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
        messages = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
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


PROVIDERS: dict[str, type[Provider]] = {"openai": OpenAICompatible, "anthropic": Anthropic, "local": Local}
