"""Encodes the messages between a sandbox and its worker: JSON, then the raw bytes of any arrays. Nothing is pickled."""

import json
import struct
from collections.abc import Callable
from typing import Any

_SIZES = struct.Struct("<QQ")  # A message begins with the sizes in bytes of its JSON and of its arrays.
_ARRAY = "__w2c_array__"
_NUMERIC_KINDS = "biuf"


def encode(message: object) -> bytes:
    """Serialise JSON values and numeric numpy arrays. Anything else raises TypeError."""
    buffers: list[bytes] = []
    filled = 0

    def describe(value: Any) -> object:
        nonlocal filled
        if type(value).__module__ != "numpy" or not hasattr(value, "dtype"):
            raise TypeError(f"a {type(value).__name__} is neither a JSON value nor a numpy array")
        if value.ndim == 0 or value.dtype.kind not in _NUMERIC_KINDS:
            if value.dtype.kind not in _NUMERIC_KINDS + "OU" or value.dtype.char == "g":
                raise TypeError(f"numpy values of type {value.dtype} are not supported")
            return value.tolist()
        start, filled = filled, filled + value.nbytes
        buffers.append(value.tobytes())
        return {_ARRAY: [value.dtype.str, value.shape, start, filled]}

    text = json.dumps(message, default=describe).encode()
    return b"".join([_SIZES.pack(len(text), filled), text, *buffers])


def decode(read: Callable[[int], bytearray], max_bytes: int | None = None) -> Any:
    """Read one message through `read(size)`. A malformed or oversized one raises ValueError or TypeError."""
    text_size, data_size = _SIZES.unpack(read(_SIZES.size))
    if max_bytes is not None and text_size + data_size > max_bytes:
        raise ValueError(f"a message of {text_size + data_size} bytes is over the limit")
    text = read(text_size)
    data = memoryview(read(data_size))

    def restore(fields: dict[str, Any]) -> object:
        if _ARRAY not in fields:
            return fields
        import numpy as np  # Programs that need no numpy start ten times sooner without it.

        dtype, shape, start, stop = fields[_ARRAY]
        if np.dtype(dtype).kind not in _NUMERIC_KINDS:
            raise TypeError(f"arrays of type {dtype} are not supported")
        return np.frombuffer(data[start:stop], dtype=dtype).reshape(shape)

    return json.loads(text, object_hook=restore)
