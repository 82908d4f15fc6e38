"""Packs a conversation into one string, which a model's tokenizer later lays out with its chat template."""

from typing import Any

from w2c.runs.errors import UserError

# Unicode keeps these two for a program's internal use, so no text holds them. A document may be cut anywhere.
_MESSAGE, _CONTENT = "\ufdd0", "\ufdd1"


def chat_document(messages: Any, place: str) -> str:
    """Pack `messages`, in the layout of chat APIs, into one document, without their tool calls and images.

    `place` names the record in an error.
    """
    try:
        parts = [_MESSAGE + message["role"] + _CONTENT + _text(message) for message in messages]
    except (AttributeError, KeyError, TypeError):
        raise UserError(f'{place}: "messages" must be a list of objects, each with a "role" and a "content".') from None
    return "".join(parts)


def _text(message: Any) -> str:
    """Return a message's text. Its content is a string or a list of parts, and may be absent beside a tool call."""
    content = message.get("content") if "tool_calls" in message or "function_call" in message else message["content"]
    if isinstance(content, str):
        return content
    if isinstance(content, dict):  # It is a single part.
        content = [content]
    return "".join(part if isinstance(part, str) else part.get("text", "") for part in content or ())


def chat_messages(document: str) -> list[dict[str, str]]:
    """Unpack the messages of a document that `chat_document` made. Any other document has none."""
    if not document.startswith(_MESSAGE):
        return []
    parts = (message.partition(_CONTENT) for message in document.split(_MESSAGE)[1:])
    return [{"role": role, "content": content} for role, mark, content in parts if mark]
