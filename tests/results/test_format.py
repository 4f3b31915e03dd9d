"""An output folder as format version 1 wrote it. Never write it anew: users hold ones like it."""

import shutil
from pathlib import Path

import pandas as pd
from inline import finish, plan_of

from sweeper import tables
from sweeper.results import folder
from sweeper.run.publish import Publisher
from sweeper.tracking.destination import Destination

KEPT = Path(__file__).with_name("format-1")


def test_it_opens_with_the_same_results_and_all_of_it_is_reused(tmp_path):
    out = shutil.copytree(KEPT / "out", tmp_path / "out")
    then = pd.read_csv(out / "kept/results.csv")
    [saved] = folder.saved_plans(out)
    Publisher(saved, out, Destination()).final()  # which reads the predictions and the examples
    pd.testing.assert_frame_equal(pd.read_csv(out / "kept/results.csv")[then.columns], then)
    assert tables.summary(out=out).state.tolist() == ["complete"] * 3
    assert not plan_of(KEPT / "kept.yaml", out).advance()


def test_its_model_and_features_serve_new_jobs(tmp_path):
    out = shutil.copytree(KEPT / "out", tmp_path / "out")
    plan = finish(plan_of(KEPT / "kept.yaml", out, ["seeds=3"]))
    assert [key.split("/")[0] for key in plan.results.fresh] == ["probe", "probe"]
