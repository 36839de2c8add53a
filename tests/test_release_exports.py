"""Turns that release 0.1.0 exported still search the split and corpus that were its defaults."""

import pytest

from release_support import enter_fixture_root, replay_export, unpack_fixture


@pytest.mark.parametrize("name", ["topiocqa", "mtrag"])
def test_export_keeps_observations_and_rewards(tmp_path, monkeypatch, name):
    enter_fixture_root(tmp_path, monkeypatch)
    expected_turns = unpack_fixture("exports", tmp_path)[name]
    turns = replay_export(f"exports/{name}.parquet")
    assert list(turns) == list(expected_turns)
    for turn_id, expected in expected_turns.items():
        assert turns[turn_id]["observation"] == expected["observation"]
        assert turns[turn_id]["rewards"] == pytest.approx(expected["rewards"])
