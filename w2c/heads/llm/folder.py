"""`backend.provider=folder`: prompts go out as files, and the user puts the replies beside them."""

from pathlib import Path

from w2c.heads.llm.providers import CHARACTERS_PER_TOKEN, Reply
from w2c.lm.wording import counted
from w2c.runs.atomic import write_atomic
from w2c.runs.errors import UserError
from w2c.tasks.files import read_text

_MAX_REPLY_BYTES = 1 << 20


class FolderAuthor:
    """Answers from the files NAME.reply.txt of a folder, and writes NAME.prompt.txt where there is none yet."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._waiting: list[str] = []
        self._changed: list[str] = []
        self._tokens = 0

    def ask(self, prompt: str, seed: int, name: str) -> Reply | None:
        """The reply called `name`, or None while the user has yet to bring it. An empty file declines to answer."""
        path, asked = (self._folder / f"{name}.{kind}.txt" for kind in ("reply", "prompt"))
        if not path.is_file():
            write_atomic(asked, prompt + "\n")
            self._waiting.append(name)
            return None
        if asked.is_file() and asked.read_bytes().split() != prompt.encode().split():
            self._changed.append(name)
        text = read_text(path, _MAX_REPLY_BYTES, key=None) if path.read_bytes().strip() else ""
        reply = Reply(text, cut_off=False, tokens=round(len(prompt + text) / CHARACTERS_PER_TOKEN))
        self._tokens += reply.tokens
        return reply

    def close(self) -> tuple[dict[str, object], list[str]]:
        """Figures for the run, and notes. While replies are missing, the run stops here instead."""
        if self._waiting:
            first = self._waiting[0]
            raise UserError(
                f"Waiting for the replies to {counted(len(self._waiting), 'prompt')} in {self._folder}. Give each to a "
                f"language model in a new chat, and save its whole answer beside it: {first}.reply.txt for "
                f"{first}.prompt.txt. An empty file skips a prompt."
            )
        notes = [
            f"{counted(len(self._changed), 'prompt file')} in {self._folder} came from other settings or another text, "
            f"such as {name}.prompt.txt. The replies were used all the same: delete them to be asked again."
            for name in self._changed[:1]
        ]
        return {"tokens": self._tokens, "new_tokens": 0}, notes
