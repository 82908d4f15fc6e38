"""One prompt in, one reply out: from an OpenAI-compatible server, from Anthropic, or from a local model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from w2c.runs.errors import UserError
from w2c.runs.extras import require

CHARACTERS_PER_TOKEN = 2.5  # Prompts are mostly numbers and quotes, which take more tokens than prose.


class Reply(NamedTuple):
    text: str
    cut_off: bool
    tokens: int  # Of the prompt and the reply together.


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

    def prepare(self) -> object:
        """Set up the client or the model, so that a missing key, library or model is reported before any work."""
        raise NotImplementedError

    def reply(self, prompt: str, seed: int) -> Reply:
        raise NotImplementedError


class _Remote(Provider):
    """Retries, with back-off and Retry-After, are the official client's own."""

    library: str
    client_class: str
    default_key_env: str

    def prepare(self) -> object:
        return self.client

    @cached_property
    def client(self) -> Any:
        if not self._key and (self.api_key_env or self.base_url is None):
            raise UserError(f"Put the API key in the environment variable {self.api_key_env or self.default_key_env}.")
        factory = getattr(require(self.library, "llm"), self.client_class)
        key = self._key or "none"  # A local server needs no key, but the clients insist on one.
        return factory(api_key=key, base_url=self.base_url, max_retries=self.retries, timeout=self.timeout)

    @property
    def _key(self) -> str:
        return os.environ.get(self.api_key_env or self.default_key_env, "").strip()

    def without_key(self, text: str) -> str:
        """Servers echo keys in their error messages. A placeholder such as "x" is no secret, and occurs everywhere."""
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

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
        except (AttributeError, IndexError, TypeError, ValueError):
            raise BusyError("the answer was not a chat reply") from None


class OpenAICompatible(_Remote):
    library, client_class, default_key_env = "openai", "OpenAI", "OPENAI_API_KEY"

    def reply(self, prompt: str, seed: int) -> Reply:
        # OpenAI's own models want the newer name for the cap, and some other servers ignore it.
        cap = "max_completion_tokens" if self.client.base_url.host == "api.openai.com" else "max_tokens"
        with self.failures():
            answer = self.client.chat.completions.create(
                model=self.model,
                messages=[{"role": "user", "content": prompt}],
                temperature=self.temperature,
                seed=seed,
                **{cap: self.max_tokens},
            )
            choice = answer.choices[0]
            text = self.without_key(choice.message.content or "")
            tokens = getattr(answer.usage, "total_tokens", None) or len(prompt + text) / CHARACTERS_PER_TOKEN
            return Reply(text, choice.finish_reason == "length", int(tokens))


class Anthropic(_Remote):
    library, client_class, default_key_env = "anthropic", "Anthropic", "ANTHROPIC_API_KEY"

    def reply(self, prompt: str, seed: int) -> Reply:
        with self.failures():
            messages = [{"role": "user", "content": prompt}]
            answer = self.client.messages.create(model=self.model, messages=messages, max_tokens=self.max_tokens)
            text = self.without_key("".join(block.text for block in answer.content if block.type == "text"))
            return Reply(
                text, answer.stop_reason == "max_tokens", answer.usage.input_tokens + answer.usage.output_tokens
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
        if length + self.max_tokens > (room := getattr(network.config, "max_position_embeddings", float("inf"))):
            raise UserError(f"{self.model} has {room} positions. Lower backend.prompt_tokens or backend.max_tokens.")
        sampling = {"do_sample": True, "temperature": self.temperature} if self.temperature else {"do_sample": False}
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            output = network.generate(**inputs.to(self.device), max_new_tokens=self.max_tokens, **sampling)[0]
        text = tokenizer.decode(output[length:], skip_special_tokens=True)
        return Reply(text, len(output) - length >= self.max_tokens, len(output))


PROVIDERS: dict[str, type[Provider]] = {"openai": OpenAICompatible, "anthropic": Anthropic, "local": Local}
