"""Run folders as a release stored them. Those under version-1 must never change."""

import json
import shutil
from pathlib import Path

import pytest

import trainmend

STORED = Path(__file__).with_name("version-1")


@pytest.fixture
def hang(tmp_path):
    return next(shutil.copytree(STORED / "hang", tmp_path / "run").iterdir())


def test_a_hang():
    answer = trainmend.explain(STORED / "hang", lang="en")
    assert (answer.cause, answer.rank, answer.location.file) == ("data.stalled", 1, "/srv/job/data.py")
    assert [group.ranks for group in answer.observed.ranks] == [(0,), (1,)]
    assert answer.observed.samples.indices == (20, 21, 22, 23)


def test_a_failure():
    answer = trainmend.explain(STORED / "failure", lang="en")
    assert (answer.cause, answer.rank, answer.framework) == ("model.shape-mismatch", 1, "pytorch")
    assert {each.name: each.shape for each in answer.observed.scopes[0].variables}["x"] == (4, 5)


@pytest.mark.parametrize("content", ["", '{"version": 1, "at": "noon"}', "[" * 100_000], ids=len)
def test_a_damaged_record_is_named(content, hang):
    (hang / "hang.json").write_text(content)
    answer = trainmend.explain(hang.parent, lang="en")
    assert answer.confidence == "possible"
    assert str(hang / "hang.json") in answer.notes[-1]


def test_a_run_of_which_nothing_can_be_read_is_an_error(hang):
    (hang / "node.json").write_text("{")
    with pytest.raises(trainmend.TrainmendError, match="cannot be read"):
        trainmend.explain(hang.parent)


def test_a_later_format_asks_for_an_upgrade(hang):
    (hang / "node.json").write_text('{"version": 2}')
    with pytest.raises(trainmend.TrainmendError, match="Upgrade"):
        trainmend.explain(hang.parent)


def test_a_clock_that_was_set_back(hang):
    for path in hang.glob("node1*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"ended": 1.0}))
    assert trainmend.explain(hang.parent).cause == "data.stalled"
