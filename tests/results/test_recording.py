"""What the summary needs of the data, on its way through the store."""

import json
import shutil
from pathlib import Path

import pytest
from inline import collect, finish, plan_of, save
from spaces import MODEL, space

from sweeper.errors import BadInput
from sweeper.report.analysis import Analysis
from sweeper.report.report import write_report
from sweeper.results import folder

KEPT = Path(__file__).parents[1] / "results/f676e6f/out"


def task_space(place, *, ids=True, label=lambda split, turn: "ab"[turn % 2], **task):
    """Each split has four dialogs of three turns, which only their ids hold together."""
    rows = [
        {"text": f"{split} {n} {turn}", "label": label(split, turn), "split": split}
        | ({"dialog_id": f"{split} {n}"} if ids else {})
        for split in ("train", "validation", "test")
        for n in range(4)
        for turn in range(3)
    ]
    (place / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return space(place, models=["majority"], tasks=[{"name": "t", "file": "t.jsonl", **task}])


def test_dialog_ids_survive_the_store_and_change_no_key(tmp_path):
    out = tmp_path / "out"
    (without,) = collect(finish(plan_of(task_space(tmp_path, ids=False), out))).tasks
    assert list(without.test_dialogs()) == list(range(12))
    plan = plan_of(task_space(tmp_path), out)
    assert not plan.advance()
    save(plan, out)
    (task,) = folder.opened(out)[0].outcome.tasks
    assert list(task.test_dialogs()) == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]


def test_without_ids_the_stored_turns_show_the_dialogs(tmp_path):
    rows = [
        {"turns": [f"{split} {n} {t}" for t in range(end)], "label": "ab"[end % 2], "split": split}
        for split in ("train", "validation", "test")
        for n in range(2)
        for end in (1, 2, 4)
    ]
    file = task_space(tmp_path)
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (task,) = collect(plan_of(file, tmp_path / "out")).tasks
    assert list(task.test_dialogs()) == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    "files", ["examples/*/*.parquet", "examples/*/*.json", "dialogs/*/*.parquet", "prepared/*/*"]
)
@pytest.mark.parametrize(
    "harm",
    [lambda file: shutil.rmtree(file.parent), Path.unlink, lambda file: file.write_text("{")],
    ids=["entry deleted", "file deleted", "file damaged"],
)
def test_the_next_run_rebuilds_a_datasets_entries(tmp_path, files, harm):
    file, out = task_space(tmp_path), tmp_path / "out"
    plan_of(file, out)
    before = {path: path.read_bytes() for path in out.glob("store/*/*/*")}
    harm(min(out.glob(f"store/{files}")))
    plan_of(file, out)
    assert {path: path.read_bytes() for path in out.glob("store/*/*/*")} == before


def test_a_limit_that_leaves_no_test_label_of_training_is_refused(tmp_path):
    def label(split, turn):
        return "ab"[turn % 2] if split != "test" or turn == 0 else "c"

    plan_of(task_space(tmp_path, label=label), tmp_path / "out")
    with pytest.raises(BadInput, match=r"No test label of `t` .* has `c`, .* raise the limit"):
        plan_of(task_space(tmp_path, label=label, limit={"test": 1}), tmp_path / "out")


def test_the_vocabularys_size_is_known_for_a_new_score_and_for_an_old_one(tmp_path):
    plan = finish(plan_of(space(tmp_path, models=[MODEL | {"vocabulary": 20}]), tmp_path / "new"))
    assert collect(plan).models[0].fit.vocabulary == 20

    out = shutil.copytree(KEPT, tmp_path / "old")
    (tokenizer,) = out.glob("store/finetune/*/tokenizer.json")
    old = folder.opened(out)[0].outcome
    assert old.models[0].fit.vocabulary == len(json.loads(tokenizer.read_text())["model"]["vocab"])
    assert Analysis(old).differences


def test_the_report_lists_what_each_run_left_out(tmp_path):
    files = [
        space(tmp_path, "a", representations=["states", "layer-7"]),
        space(tmp_path, "b", representations=["combined"], methods=["mlp", "msp"]),
    ]
    outcomes = [collect(plan_of(file, tmp_path / "out")) for file in files]
    page = write_report(Analysis(*outcomes), tmp_path / "both").read_text()
    assert "In a, tiny: no layer above `layer-1`" in page
    assert "In b, tiny: no decoder probe of `combined`" in page
    whole = collect(plan_of(space(tmp_path), tmp_path / "out"))
    assert "left out" not in write_report(Analysis(whole), tmp_path / "whole").read_text()
