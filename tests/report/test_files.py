import csv
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from records import cell, data, line_up, outcome, replicate

from sweeper.report.analysis import Analysis
from sweeper.report.tables.csv_files import TABLES, write_tables


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_replicate_is_a_row_with_its_point_and_its_models_fit(tmp_path):
    write_tables(Analysis(outcome([cell([70])])), tmp_path / "new folder")
    assert (tmp_path / "new folder" / "results.csv").read_text().splitlines() == [
        "model,dialog_training,task,method,representation,perturbation,model_seed,seed,"
        "learning_rate,dropout,val_accuracy,test_accuracy,perplexity,perplexity_unseen,"
        "bits_per_byte,unknown_share,codelength,compression,best_epoch,diverged,"
        "space,synthetic,partial,limited,overridden,decoder_layers,test_macro_f1,test_mcc,metric,"
        "val_score,test_unseen,penalty,test_auroc,test_recall_at_1,test_false_alarms,threshold,"
        "test_micro_f1,test_pearson,test_spearman",
        "m,ordered,trec,mlp,states,none,0,1,0.001,0.2,70.0,70.0,20.0,21.0,2.0,0.0,,,3,False,"
        "trial,False,False,False,False,,70.0,40.0,accuracy,70.0,,,,,,,,,",
    ]


def test_results_do_not_depend_on_order_or_time(tmp_path):
    cells = [cell(task="trec"), cell(task="sgd"), cell(model="b")]
    slower = [
        replace(c, replicates=[replace(run, seconds=99) for run in reversed(c.replicates)])
        for c in reversed(cells)
    ]
    write_tables(Analysis(outcome(cells)), tmp_path / "a")
    write_tables(Analysis(outcome(slower, seconds=1)), tmp_path / "b")
    for name in ("results.csv", "summary.csv"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_every_cell_has_a_row_and_a_state(tmp_path):
    baseline = {"model": "majority", "method": "majority", "representation": "none"}
    cells = [
        cell(task="a"),
        cell((), task="b", state="pending", winner=None),
        cell((), task="c", state="failed", reason="out of\nmemory"),
        cell(task="a", replicates=[replicate(50, point=None)], winner=None, **baseline),
    ]
    write_tables(Analysis(outcome(cells)), tmp_path)
    assert [
        (r["state"], r["n"], r["mean"], r["reason"]) for r in read(tmp_path / "summary.csv")
    ] == [
        ("complete", "3", "72.0", ""),
        ("pending", "0", "", ""),
        ("failed", "0", "", "out of memory"),
        ("complete", "1", "50.0", ""),
    ]


def test_a_sweep_without_results_still_has_its_columns(tmp_path):
    write_tables(Analysis(outcome([])), tmp_path)
    for name in TABLES:
        wanted = {"task", "verdict"} if name == "use.csv" else {"task", "method", "representation"}
        assert wanted < set(pd.read_csv(tmp_path / name).columns)


@pytest.mark.parametrize(
    ("caveat", "changes"),
    [
        ("synthetic", {"tasks": [data(synthetic=True)]}),
        ("synthetic", {"corpora": [data("dailydialog", synthetic=True)]}),
        ("partial", {"tasks": [data(partial=True)]}),
        ("limited", {"tasks": [data(limited=True)]}),
        ("limited", {"limit": 50}),
        ("overridden", {"overrides": ["seeds=3"]}),
    ],
)
def test_the_files_of_cells_and_correlations_carry_the_caveats(tmp_path, caveat, changes):
    write_tables(Analysis(outcome([cell()], **changes)), tmp_path)
    flags = ("synthetic", "partial", "limited", "overridden")
    for name in ("results.csv", "summary.csv", "correlations.csv"):
        row = read(tmp_path / name)[0]
        assert [flag for flag in flags if row[flag] == "True"] == [caveat]


@pytest.mark.parametrize("task", ["=1+1", "+1", "-1+1", "@en", " =1"])
def test_a_spreadsheet_gets_names_as_text_and_numbers_as_numbers(tmp_path, task):
    write_tables(Analysis(line_up([10, 20, 30, 40], [80, 60, 70, 50], task=task)), tmp_path)
    filled = TABLES.keys() - {"use.csv"}
    assert [read(tmp_path / name)[0]["task"] for name in filled] == [f"'{task}"] * 6
    assert float(read(tmp_path / "correlations.csv")[0]["pearson_r"]) == pytest.approx(-0.8)


def test_a_write_that_is_cut_short_leaves_the_old_files(tmp_path, monkeypatch):
    @contextmanager
    def fill_the_disk(path, mode):
        with open(path, mode) as file:  # noqa: PTH123
            yield file
            file.truncate(6)
        raise OSError("no space left")

    write_tables(Analysis(outcome([cell()])), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with monkeypatch.context() as patched:
        patched.setattr(Path, "open", fill_the_disk)
        with pytest.raises(OSError, match="no space"):
            write_tables(Analysis(outcome([cell([1])])), tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_summary_imports_nothing_that_trains_or_tracks():
    code = "import sys, sweeper.report.report, sweeper.report.tables.terminal\n"
    code += "print(*sys.modules)"
    root = Path(__file__).parents[2]
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).split()
    assert not {"torch", "ray", "optuna", "mlflow"} & set(modules)
