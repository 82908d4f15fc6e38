import math
import socket

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from w2c.runs.errors import UserError
from w2c.sandbox import Limits, ProgramError, Request, Sandbox

ECHO = "def run(value):\n    print('noise')\n    return value\n"


@pytest.fixture(scope="module", params=[True, False], ids=["bubblewrap", "plain"])
def box(request):
    with Sandbox(("numpy",), Limits(seconds=30, memory_mb=512), bubblewrap=request.param) as sandbox:
        if request.param and not sandbox.isolated:
            pytest.skip("bubblewrap does not work here")
        yield sandbox


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    value=st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    )
)
def test_json_values_cross_unchanged(box, value):
    assert box.load_source(ECHO).call("run", value) == value


def test_arrays_big_integers_and_nan_cross(box):
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3).T
    array, flags, big, nan, scalar = box.load_source(ECHO).call(
        "run", value=(matrix, np.array([True]), 7**200, math.nan, np.int16(3))
    )
    np.testing.assert_array_equal(array, matrix, strict=True)
    assert (flags.tolist(), big, scalar) == ([True], 7**200, 3)
    assert math.isnan(nan)


def test_a_program_reads_the_file_beside_it(box, tmp_path):
    np.save(tmp_path / "table.npy", np.array([5, 6]))
    (tmp_path / "program.py").write_text(
        "from pathlib import Path\nimport numpy as np\nTABLE = np.load(Path(__file__).with_name('table.npy'))\n"
        "def run(index, offset=0):\n    return TABLE[index] + offset\n"
    )
    assert box.load(tmp_path / "program.py").map("run", [(0,), (1,)], [{}, {"offset": 10}]) == [5, 16]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("def run():\n    return bytearray(2**31)", "ran out of memory"),
        ("def run():\n    if False:\n        import os", "imports os"),
        ("from w2c import sandbox", "imports w2c"),
        ("def run():\n    return __import__('socket')", "imports socket"),
        ("def run():\n    return 1 / 0", "ZeroDivisionError on line 2"),
        ("def run():\n    raise SystemExit", "SystemExit"),
        ("def run():\n    raise ValueError('a\\udc80b\\x1bc\\nd')", "line 2: a b c d$"),
        ("def run(:", "syntax error on line 1"),
        ("def other(): pass", "defines no function run"),
        ("def run():\n    return object()", "neither a JSON value"),
        ("import random\ndef run():\n    random._os._exit(3)", "crashed"),
    ],
)
def test_a_failure_names_its_reason_and_the_sandbox_goes_on(box, source, reason):
    echo = box.load_source(ECHO)
    with pytest.raises(ProgramError, match=reason):
        box.load_source(source).call("run")
    assert echo.call("run", 1) == 1


def test_a_loop_loses_its_place_and_the_other_calls_are_answered():
    with Sandbox(limits=Limits(seconds=2)) as box:
        echo, loop = box.load_source(ECHO), box.load_source("def run():\n    while True: pass")
        calls = [Request(echo, "run", [1]), Request(loop, "run"), Request(loop, "run"), Request(echo, "run", [2])]
        first, stuck, again, last = box.run(calls)
    assert (first, last) == (1, 2)
    assert stuck.reason == again.reason == "ran for more than 2 s"


def test_files_outside_the_scratch_directory_cannot_be_changed(box, tmp_path):
    write = box.load_source("def run(path):\n    with open(path, 'w') as file:\n        return file.write('x')")
    assert write.call("run", "note.txt") == 1
    with pytest.raises(ProgramError, match="not allowed"):
        write.call("run", str(tmp_path / "note.txt"))
    assert not (tmp_path / "note.txt").exists()


def test_bubblewrap_hides_other_files(box, tmp_path):
    (tmp_path / "private.txt").write_text("x")
    exists = box.load_source("from pathlib import Path\ndef run(path):\n    return Path(path).exists()")
    assert exists.call("run", str(tmp_path / "private.txt")) is not box.isolated


def test_the_environment_and_the_network_are_out_of_reach(monkeypatch):
    monkeypatch.setenv("W2C_TEST_KEY", "secret")
    source = (
        "import os, socket\ndef names():\n    return list(os.environ)\n"
        "def connect(port):\n    socket.socket().connect(('127.0.0.1', port))"
    )
    with socket.create_server(("127.0.0.1", 0)) as server, Sandbox(("os", "socket")) as box:
        program = box.load_source(source)
        assert "W2C_TEST_KEY" not in program.call("names")
        with pytest.raises(ProgramError, match="not allowed"):
            program.call("connect", server.getsockname()[1])


def test_windows_is_refused_in_one_message(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    with pytest.raises(UserError, match="needs Linux or macOS"):
        Sandbox()
