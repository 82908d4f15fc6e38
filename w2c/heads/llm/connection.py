"""The HTTP client under a provider's official client, which decides what leaves this machine and for where."""

from collections.abc import Mapping
from typing import Any

# The official clients add headers from the environment: tokens, an organisation, a project and custom ones.
_NEUTRAL_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}
_NEUTRAL_HEADERS |= {"anthropic-version"}


class ReplyTimeout(BaseException):
    """The server took a request and did not answer in time, so it may bill for a whole reply.

    This is no Exception, since the official clients answer any of those by sending the request again.
    """


def http_client(library: Any, credentials: Mapping[str, str] | None) -> Any:
    """Return a client that follows no redirect, since that would take the prompt and the key to another server.

    Args:
        library: The module `openai` or `anthropic`.
        credentials: For a server that is not the provider's own, the only headers that may identify the user.
    """

    class Client(library.DefaultHttpxClient):
        def send(self, request: Any, **options: Any) -> Any:
            if credentials is not None:
                for name in set(request.headers) - _NEUTRAL_HEADERS:
                    del request.headers[name]
                request.headers.update(credentials)
            try:
                return super().send(request, **options | {"follow_redirects": False})
            except Exception as error:
                if type(error).__name__ == "ReadTimeout":  # Its module differs between releases of the clients.
                    raise ReplyTimeout from None
                raise

    return Client()
