"""With `backend.provider=folder`, prompts go out as files, and the user puts the replies beside them."""

import codecs
from pathlib import Path

from w2c.heads.llm.author import SKIPPED, NoReplyError
from w2c.heads.llm.providers import CHARACTERS_PER_TOKEN, Reply
from w2c.heads.wording import counted
from w2c.runs.errors import UserError
from w2c.runs.writing import OwnedFolder
from w2c.tasks.files import read_text

_MAX_REPLY_BYTES = 1 << 20
_BLANK = b" \t\r\n\0" + codecs.BOM_UTF8 + codecs.BOM_UTF16  # An editor may save these for an empty file.
_STAMP = "asked-about.sha"


class FolderAuthor:
    """Answers from the files NAME.reply.txt of a folder, and writes NAME.prompt.txt where there is none yet."""

    def __init__(self, folder: Path, subject: str) -> None:
        """`subject` is a hash of the model and the training documents. Other replies may have seen test documents."""
        self._folder = folder
        self._files = OwnedFolder(folder, "choose another backend.folder")
        self._waiting: list[str] = []
        self._notes: list[str] = []
        self._tokens = 0
        if not any(folder.glob("*.reply.txt")):
            self._files.write(_STAMP, subject + "\n")
        elif not (folder / _STAMP).is_file():
            self._notes = [f"{folder} has no {_STAMP}, so its replies may have been written from test documents."]
        elif (folder / _STAMP).read_bytes().strip() != subject.encode():
            raise UserError(
                f"The replies in {folder} are about another model or other documents, some of which may now be test "
                "documents. Give the model, text and seed that they were asked with, or another backend.folder."
            )

    def ask(self, prompt: str, seed: int, name: str) -> Reply | None:
        """Return the reply called `name`, or None until the user has saved it. An empty file skips the prompt."""
        path = self._folder / f"{name}.reply.txt"
        if not path.is_file():
            self._files.write(f"{name}.prompt.txt", prompt + "\n")
            self._waiting.append(name)
            return None
        if not path.read_bytes().strip(_BLANK):
            raise NoReplyError(SKIPPED)
        text = read_text(path, _MAX_REPLY_BYTES, key=None)
        reply = Reply(text, cut_off=False, tokens=round(len(prompt + text) / CHARACTERS_PER_TOKEN))
        self._tokens += reply.tokens
        return reply

    def close(self) -> tuple[dict[str, object], list[str]]:
        """Return metrics for the run, and notes. While replies are missing, the run stops here instead."""
        if self._waiting:
            first = self._waiting[0]
            raise UserError(
                f"Waiting for the replies to {counted(len(self._waiting), 'prompt')} in {self._folder}. Give each to a "
                f"language model in a new chat, and save its whole answer beside it: {first}.reply.txt for "
                f"{first}.prompt.txt. An empty file skips a prompt."
            )
        return {"tokens": self._tokens, "new_tokens": 0}, self._notes
