"""A conversation as one document, until a model's tokenizer lays it out with its own template."""

from typing import Any

from w2c.runs.errors import UserError

# Unicode keeps these two for a program's internal use, so no text holds them. A document may be cut anywhere.
_MESSAGE, _CONTENT = "\ufdd0", "\ufdd1"


def chat_document(messages: Any, place: str) -> str:
    """The field `messages` of a record, in the layout of chat APIs. `place` names the record in an error."""
    try:
        parts = [_MESSAGE + message["role"] + _CONTENT + _text(message["content"]) for message in messages]
    except (KeyError, TypeError):
        raise UserError(f'{place}: "messages" must be a list of objects, each with a "role" and a "content".') from None
    return "".join(parts)


def _text(content: Any) -> str:
    """Content is text, or parts of which some are text, or null beside a call of a tool."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part["type"] == "text")


def chat_messages(document: str) -> list[dict[str, str]]:
    """The messages of a document that `chat_document` made. Any other has none."""
    if not document.startswith(_MESSAGE):
        return []
    parts = (message.partition(_CONTENT) for message in document.split(_MESSAGE)[1:])
    return [{"role": role, "content": content} for role, mark, content in parts if mark]
