import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2c.runs.errors import UserError
from w2c.tasks import text
from w2c.tasks.text import BundledText, HubText, TextFile, TextTask

DOCUMENTS = ["Café prices rose.", "[1] A “quoted” line.", "The end."]
LAYOUTS = {
    "lines.txt": "\n\n".join(DOCUMENTS) + "\n",
    "separated.txt": "\n<|endoftext|> \n".join(DOCUMENTS),
    "closed.txt": "".join(f"{one}<|endoftext|>\n" for one in DOCUMENTS),
    "joined.txt": "".join(f"<|endoftext|>{one}" for one in DOCUMENTS),
    "records.jsonl": "\n\n".join(json.dumps({"id": 1, "text": one}) for one in DOCUMENTS),
    "records.txt": "\n".join(json.dumps({"text": one}, ensure_ascii=False) for one in DOCUMENTS),
}


def read(path):
    return sorted(TextFile(path=path).sample(10, 0))


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_layout_and_encoding_gives_the_same_documents(tmp_path, name, encoding):
    (tmp_path / name).write_text(LAYOUTS[name], encoding=encoding, newline="\r\n")
    assert read(tmp_path / name) == sorted(DOCUMENTS)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_large_file_is_streamed_to_the_same_documents(tmp_path, monkeypatch, name):
    monkeypatch.setattr(text, "STREAM_ABOVE_BYTES", 1)
    monkeypatch.delattr(text, "read_text")
    (tmp_path / name).write_text(LAYOUTS[name], encoding="utf-8-sig", newline="\r\n")
    assert read(tmp_path / name) == sorted(DOCUMENTS)


def test_a_document_between_separators_keeps_its_lines(tmp_path):
    (tmp_path / "a.txt").write_text("One.\nTwo.\n<|endoftext|>\nThree.\n")
    assert read(tmp_path / "a.txt") == ["One.\nTwo.", "Three."]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "empty"), (b"\x00\x01\x02\xff" * 9, "binary"), (b'{"text": "a"}\n{"body": "b"}', 'line 2.*"text".*body')],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.txt")


@given(st.lists(st.text("abc", min_size=1, max_size=3)), st.integers(1, 10), st.randoms())
def test_a_sample_ignores_order_and_repeats_and_is_the_start_of_any_larger_one(documents, count, random):
    class Listed(TextTask):
        def read(self):
            return random.sample(documents, len(documents))

    everything = Listed().sample(1000, 3)
    assert sorted(everything) == sorted(set(documents))
    assert Listed().sample(count, 3) == everything[:count]


def test_the_seed_changes_the_sample():
    assert BundledText().sample(5, 0) != BundledText().sample(5, 1)


def test_a_data_set_is_read_through_the_datasets_library(tmp_path):
    pytest.importorskip("datasets")
    (tmp_path / "validation.jsonl").write_text("\n".join(json.dumps({"text": one}) for one in DOCUMENTS))
    assert list(HubText(dataset=str(tmp_path), rows=2).read()) == DOCUMENTS[:2]
    with pytest.raises(UserError, match="Local files work too"):
        list(HubText(dataset=str(tmp_path), split="other").read())


def test_a_mention_of_the_separator_is_text_and_indented_json_is_not(tmp_path):
    (tmp_path / "a.txt").write_text("Write <|endoftext|> here.\nTwo.\n")
    assert read(tmp_path / "a.txt") == ["Two.", "Write <|endoftext|> here."]
    (tmp_path / "b.txt").write_text(json.dumps([{"text": one} for one in DOCUMENTS], indent=2))
    assert read(tmp_path / "b.txt") == sorted(DOCUMENTS)


def test_a_table_is_not_read_as_lines(tmp_path):
    (tmp_path / "a.CSV").write_text('id,text\n1,"One, two."\n')
    with pytest.raises(UserError, match="is a table"):
        read(tmp_path / "a.CSV")


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.txt").write_text("One.")
    assert read("~/a.txt") == ["One."]


def test_every_part_of_a_mixed_sample_has_the_same_mixture(tmp_path):
    paths = (tmp_path / "short.txt", tmp_path / "long.txt")
    for path, count in zip(paths, (3, 40), strict=True):
        path.write_text("\n".join(f"{path.stem} {number}" for number in range(count)))
    drawn = TextFile(path=paths).sample(9, seed=0)
    assert [document.split()[0] for document in drawn] == ["long", "short", "long"] * 3
    assert TextFile(path=[paths[1], paths[1]]).sample(9, seed=0) == TextFile(path=paths[1]).sample(9, seed=0)
    paths[0].write_text("short")
    with pytest.raises(UserError, match=r"short\.txt has no document"):
        TextFile(path=paths, min_characters=6).sample(9, seed=0)
    with pytest.raises(UserError, match="empty list"):
        TextFile(path=[])
