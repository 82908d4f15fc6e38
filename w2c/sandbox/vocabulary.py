"""The modules, built-in names and attributes that a plain program may use.

An attribute is allowed by its name alone, whatever object it is read from. So add a name only if it is harmless on
every module, array and container that a plain program can reach. Left out on purpose are `str.format`, which follows
attributes by name, numpy's functions for files, and its views of raw memory.
"""

import builtins
import itertools
import math

import numpy as np

from w2c import circuitlib, drasp, headlib
from w2c.circuitlib.variables import CircuitRun, CircuitVariable


def _words(text: str) -> set[str]:
    return set(text.split())


def _public(*owners: object) -> set[str]:
    return {name for owner in owners for name in dir(owner) if not name.startswith("_")}


MODULES = _words("""
    __future__ bisect collections collections.abc fractions functools itertools math numpy re statistics string typing
    unicodedata w2c.circuitlib w2c.drasp w2c.headlib
""")

_EXCEPTIONS = {name for name, kind in vars(builtins).items() if isinstance(kind, type) and issubclass(kind, Exception)}
_HARMLESS_BUILTINS = _EXCEPTIONS | _words("""
    abs all any bin bool callable chr complex dict divmod enumerate filter float format frozenset hash hex int
    isinstance iter len list map max min next object oct ord pow print range repr reversed round set slice sorted str
    sum tuple zip SystemExit
""")
REFUSED_BUILTINS = set(vars(builtins)) - _HARMLESS_BUILTINS - {"_"}  # An interactive Python adds that one.

# `Program` is handed the module's globals, and `Learnt` opens a file. Each is allowed in one form of call only.
GUARDED_CLASSES = {"Program", "Learnt"}

_LANGUAGES = {
    *drasp.__all__,
    *headlib.__all__,
    *circuitlib.__all__,
    *_public(drasp.Program, drasp.Learnt, CircuitRun, CircuitVariable),
    *_words("circuitlib drasp headlib tokens vocabulary positions"),
}
_STANDARD = _public(str, list, dict, set, int, float, math, itertools) | _words("""
    annotations bisect bisect_left bisect_right Counter OrderedDict defaultdict deque most_common appendleft popleft
    from_iterable Fraction cache lru_cache partial reduce fmean mode stdev
    compile escape findall finditer fullmatch match search sub group groups start end span I IGNORECASE
    ascii_letters ascii_lowercase ascii_uppercase digits punctuation whitespace category normalize
    Any Callable Dict Iterable List Mapping Optional Sequence Set Tuple Union
""")
_NUMPY = {name for name, value in vars(np).items() if isinstance(value, np.ufunc)} | _words("""
    T all allclose amax amin any append arange argmax argmin argsort argwhere around array array_equal asarray astype
    at average bincount bool_ broadcast_arrays broadcast_to clip column_stack concatenate convolve count_nonzero cumprod
    cumsum diag diag_indices diagonal diff digitize dot dtype einsum empty empty_like errstate expand_dims eye fill
    fill_diagonal flatnonzero flatten flip float32 float64 fromfunction fromiter full full_like hstack identity indices
    int32 int64 interp isclose isin item ix_ linalg linspace max mean median meshgrid min nan_to_num nanmax nanmean
    nanmin nansum ndim newaxis nonzero norm ones ones_like outer pad prod ravel repeat reshape roll round searchsorted
    select shape size sort squeeze stack std sum swapaxes take take_along_axis tile tolist transpose tri tril
    tril_indices triu triu_indices unique var vectorize vstack where zeros zeros_like
    random default_rng choice integers normal rand randn seed uniform
""")
ATTRIBUTES = (_LANGUAGES | _STANDARD | _NUMPY) - GUARDED_CLASSES - {"format", "format_map", "encode"}
