import gzip
import pickle

import pytest

from w2c.runs.errors import UserError
from w2c.tasks.files import read_records, read_text
from w2c.tasks.prompts.file import PromptFile
from w2c.tasks.table.task import TableTask
from w2c.tasks.text import TextFile
from w2c.tasks.tokens.sequences import SequencesTask


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_encodings_are_read_and_named(tmp_path, capsys, encoding):
    (path := tmp_path / "a.txt").write_bytes("Prix (€)\r\nété\r".encode(encoding))
    assert read_text(path) == "Prix (€)\nété\n"
    said = capsys.readouterr().err
    assert said == "" if "utf-8" in encoding else f"read as {encoding.replace('cp', 'windows-')}" in said


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_wins_although_the_bytes_after_it_are_valid_utf_8(tmp_path, encoding):
    (path := tmp_path / "a.txt").write_text("\ufeffx,y\n", encoding=encoding)
    assert read_text(path) == "x,y\n"


@pytest.mark.parametrize(("data", "cause"), [(b"", "empty"), (b" \n", "empty"), (bytes(range(256)), "binary")])
def test_refusals(tmp_path, data, cause):
    (path := tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(UserError, match=cause):
        read_text(path)


@pytest.mark.parametrize("text", ['\n{"a": 1}\n\n{"a": 2}\n', '[\n{"a": 1},\n\n{"a": 2}\n]'])
def test_records_come_with_their_lines(tmp_path, text):
    (path := tmp_path / "a.jsonl").write_text(text)
    assert read_records(path) == [(2, {"a": 1}), (4, {"a": 2})]


@pytest.mark.parametrize(
    ("text", "cause"), [('{"a": 1}\n{"a": ', "line 2"), ('[{"a": 1}', "not closed"), ("3", "object")]
)
def test_bad_records_are_placed(tmp_path, text, cause):
    (path := tmp_path / "a.jsonl").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_records(path)


RUSSIAN = "Сегодня хорошая погода, и мы идём гулять в парк.\n" * 4


def test_utf_8_that_is_cut_short_is_shown_as_it_was_read(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("piñata\nniño\nñ".encode()[:-1])
    read_text(path, notes=(notes := []))
    assert "read as windows-1252. If 'piÃ±ata' is garbled" in " ".join(notes)


@pytest.mark.parametrize("data", [RUSSIAN.encode()[:-3], "a,b\n".encode("utf-16-le"), "a,b".encode("utf-16")[:-1]])
def test_text_that_fits_none_of_the_usual_encodings_is_refused(tmp_path, data):
    (path := tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(UserError, match=r"a\.txt .*task\.encoding="):
        read_text(path)


def test_a_named_encoding_is_used_and_checked(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(RUSSIAN.encode("cp1251"))
    assert TextFile(path=path, encoding="cp1251").sample(5, 0) == RUSSIAN.splitlines()[:1]
    with pytest.raises(UserError, match="is not utf-8 text"):
        read_text(path, encoding="utf-8")
    for name in ("cyrillic-ish", "base64"):
        with pytest.raises(ValueError, match="not the name of a text encoding"):
            TextFile(path=path, encoding=name)


def test_an_encoding_that_the_text_mentions_is_not_taken_for_its_own(tmp_path):
    (path := tmp_path / "a.txt").write_text(text := "# coding: cp1252\nété naïve\n", encoding="utf-8")
    assert read_text(path) == text


@pytest.mark.parametrize(
    "text",
    [
        '{"text": "é €7"}\n{"text": "µV ½"}\n',
        '{"text": "€7"}\n{"text": "日本語"}\n{"text": "да"}\n{"text": "猫 à"}\n',
        "coin\n" + "5€\n20¢\n£1\n" * 30,
        "u,y\na,0\ncat,1\nмир Zürich,2\n",
    ],
)
def test_a_few_short_rows_of_utf_8_are_not_taken_for_another_encoding(tmp_path, text):
    (path := tmp_path / "a.txt").write_text(text, encoding="utf-8")
    assert read_text(path) == text


def test_a_key_that_occurs_twice_is_refused(tmp_path):
    (path := tmp_path / "a.json").write_text('{"a": 1}\n{"rows": {"7": "x", "8": "y", "7": "z"}}')
    with pytest.raises(UserError, match=r"line 2: .* the key '7' twice"):
        read_records(path)


READERS = {
    "table": lambda path: TableTask(path=path, target="y").load(0),
    "prompts": lambda path: PromptFile(path=path).read(0, list),
    "sequences": lambda path: SequencesTask(path=path).rule,
    "text": lambda path: TextFile(path=path).sample(1, 0),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("data", "named"), [(gzip.compress(b"a", mtime=0), "compressed.*Unpack"), (pickle.dumps([1]), "pickle")]
)
def test_every_reader_finds_a_file_at_home_and_names_its_format(tmp_path, monkeypatch, reader, data, named):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "saved").write_bytes(data)
    with pytest.raises(UserError, match=named):
        READERS[reader]("~/saved")
