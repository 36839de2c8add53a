"""`convsearch index` and `convsearch verify`."""

import pytest

from convsearch_cli.main import main
from convsearch_env.retrieval import BM25Settings, integrity, open_index


@pytest.fixture(autouse=True)
def _passages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.csv").write_text("id,text\n1,The red foxes\n2,A blue whale\n")


def test_it_builds_with_the_settings_and_replaces_only_when_told(capsys):
    assert main(["index", "p.csv", "out"]) == 0
    assert open_index("out").settings == BM25Settings()
    assert main(["index", "p.csv", "out"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    flags = ["--k1", "1.2", "--stemmer", "none", "--stopwords", "red, blue", "--overwrite"]
    assert main(["index", "p.csv", "out", *flags]) == 0
    assert open_index("out").settings == BM25Settings(1.2, 0.4, None, ("blue", "red"))


def test_a_setting_of_the_other_kind_is_refused(capsys):
    assert main(["index", "p.csv", "out", "--dense", "--b", "0"]) == 2
    assert "--b is for BM25" in capsys.readouterr().err


def test_verify_finds_a_changed_byte_that_opening_does_not(tmp_path, capsys, monkeypatch):
    # As for an index that is too large to verify on opening.
    monkeypatch.setattr(integrity, "MIN_MARKED_BYTES", 0)
    monkeypatch.setattr(integrity, "MAX_BYTES_READ_ON_OPEN", 0)
    main(["index", "p.csv", "out"])
    assert main(["verify", "out"]) == 0
    file = tmp_path / "out" / "passages.msgpack"
    file.write_bytes(file.read_bytes().replace(b"red", b"rad"))
    assert len(open_index("out")) == 2
    assert main(["verify", "out"]) == 2
    assert "passages.msgpack does not have its checksum" in capsys.readouterr().err
