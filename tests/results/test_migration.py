"""Output folders as two releases wrote them. Never write them anew: users hold ones like them."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import s3
from inline import collect, finish, plan_of

import sweeper
from sweeper.results import migration, record
from sweeper.results.folder import opened
from sweeper.space.schema import Probing
from sweeper.tracking.runs import runs_of
from trainables.jobs import Encode, Features, Finetune, Probe
from trainables.probes.methods import METHODS
from trainables.store.entries import Store

RELEASES = ["f676e6f", "43d2030"]


def copy_of(release, tmp_path):
    return shutil.copytree(Path(__file__).with_name(release), tmp_path / "study")


def with_its_settings(folder):
    """Its space, with the keys that bring the former defaults back."""
    file = folder / "kept.yaml"
    text = file.read_text().replace("name: linear,", "name: linear-adam,")
    text = text.replace("\nprobe: {", "\nprobe: {standardize: false, ")
    file.write_text(f"{text}metric: accuracy\n")
    return file


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def runs_again(plan):
    return {owner.spec.name for _, owner in plan.wanted()}


def has_its_tables(release, out):
    result = sweeper.load("kept", out)
    assert result.complete
    tables = list((Path(__file__).with_name(release) / "out/kept").glob("*.csv"))
    assert tables
    for file in tables:
        getattr(result, file.stem).to_csv(out.parent / "now.csv", index=False)
        then, now = pd.read_csv(file), pd.read_csv(out.parent / "now.csv")
        pd.testing.assert_frame_equal(now[then.columns], then, obj=file.name)


def gives_its_predictions(folder):
    result = sweeper.load("kept", folder / "out")
    then = json.loads((folder / "predicted.json").read_text())
    assert len(then["cells"]) == len(result.summary)
    for each in then["cells"]:
        seed = int(each["cell"]["model"] == "tiny")
        assert (
            result.predict(then["dialogs"], seed=seed, trust_code=True, **each["cell"])
            == each["labels"]
        ), each


@pytest.mark.parametrize("release", RELEASES)
def test_it_opens_with_the_same_tables_and_nothing_is_written(release, tmp_path):
    out = copy_of(release, tmp_path) / "out"
    before = contents(out)
    has_its_tables(release, out)
    result = sweeper.load("kept", out)
    cell = {"task": "synthetic-intent", "model": "tiny", "perturbation": "none"}
    assert len(result.predictions(**cell)) == 4 * 20
    assert result.features(**cell, method="mlp" if release == "f676e6f" else "linear")[0].shape == (
        20,
        16,
    )
    assert contents(out) == before


def test_saved_probes_give_the_same_labels_before_and_after_the_migration(tmp_path):
    folder = copy_of("43d2030", tmp_path)
    before = contents(folder / "out")
    gives_its_predictions(folder)
    assert contents(folder / "out") == before
    plan_of(folder / "kept.yaml", folder / "out")
    assert record.fields_in(folder / "out/kept")["format"] == record.FORMAT
    gives_its_predictions(folder)
    has_its_tables("43d2030", folder / "out")


def test_a_folder_that_cannot_be_written_to_is_read(tmp_path):
    folder = copy_of("43d2030", tmp_path)
    gives_its_predictions(folder)  # which imports all that is needed
    for path in (p for p in (tmp_path, *tmp_path.parents) if "pytest-of-" in str(p)):
        path.chmod(0o755)
    for path in (folder / "out", *(folder / "out").rglob("*")):
        path.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)  # root may write anywhere
    try:
        with pytest.raises(PermissionError):
            (folder / "out/store/new").touch()
        gives_its_predictions(folder)
        assert sweeper.load("kept", folder / "out").complete
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("release", RELEASES)
def test_other_defaults_do_not_change_it(release, tmp_path, monkeypatch):
    for name, method in METHODS.items():
        monkeypatch.setitem(
            METHODS,
            name,
            replace(method, schedule=method.schedule and method.schedule | {"patience": 16}),
        )
    monkeypatch.setattr(Probing.model_fields["metric"], "default", "mcc")
    has_its_tables(release, copy_of(release, tmp_path) / "out")


def test_the_first_releases_sweep_is_reused_whole_and_serves_new_jobs(tmp_path):
    folder = copy_of("f676e6f", tmp_path)
    plan = plan_of(file := with_its_settings(folder), folder / "out")
    assert runs_again(plan) == {"majority"}
    finish(plan)
    plan = finish(plan_of(file, folder / "out", ["seeds=3"]))
    stages = sorted(key.split("/")[0] for key in plan.results.fresh)
    assert stages == ["encode", "encode", "probe", "probe"]


@pytest.mark.parametrize("release", RELEASES)
def test_under_todays_defaults_it_trains_no_model_again(release, tmp_path):
    folder = copy_of(release, tmp_path)
    plan = finish(plan_of(folder / "kept.yaml", folder / "out"))
    assert plan.complete
    assert {key.split("/")[0] for key in plan.results.fresh} == {Encode.stage, Probe.stage}


def test_running_it_again_trains_no_model_and_no_probe_of_a_built_in_task(tmp_path):
    folder = copy_of("43d2030", tmp_path)
    then = sweeper.load("kept", folder / "out").results.query("task == 'synthetic-intent'")
    result = sweeper.sweep(with_its_settings(folder), "kept", folder / "out", inline=True)
    fresh = result._sweep.results.fresh
    assert {key.split("/")[0] for key in fresh} <= {Encode.stage, Probe.stage}
    cells = (cell for cell in result._outcome.cells if cell.coordinates.task == "synthetic-intent")
    kept = {run.key for cell in cells if cell.features for run in cell.replicates}
    assert len(kept) == 3 * 2
    assert kept.isdisjoint(fresh)
    # The bag of words is another regression now, and is fitted anew.
    now = result.results.query("task == 'synthetic-intent' and model != 'bag-of-words'")
    now, then = (
        now.replace({"method": {"linear-adam": "linear"}}),
        then.query("model != 'bag-of-words'"),
    )
    # So is the majority, which gains the figures that need probabilities.
    had = then.columns[then.notna().any()]
    pd.testing.assert_frame_equal(now[had], then[had])


@pytest.mark.parametrize("release", RELEASES)
def test_the_reused_cells_keep_their_runs_in_mlflow(release, tmp_path):
    def key(run):
        """MLflow cannot change a run's `method`, so a renamed cell has new runs of its old jobs."""
        is_renamed = run.params.get("method") in ("linear", "linear-adam")
        return run.key.partition("/")[2] if is_renamed else run.key

    def keys(outcome):
        of_tiny = (run for run in runs_of(outcome) if run.params.get("model") == "tiny")
        return {key(run) for run in of_tiny if run.params.get("task") != "wishes"}

    folder = copy_of(release, tmp_path)
    then = keys(opened(folder / "out")[0].outcome)
    assert len(then) > 10
    assert keys(collect(plan_of(with_its_settings(folder), folder / "out"))) == then


@pytest.mark.parametrize(("stage", "first"), [(Finetune, "finetune"), (Features, "encode")])
def test_a_result_is_not_carried_over_to_a_later_version_of_its_stage(
    tmp_path, monkeypatch, stage, first
):
    monkeypatch.setattr(stage, "version", stage.version + 1)
    folder = copy_of("f676e6f", tmp_path)
    plan = plan_of(with_its_settings(folder), folder / "out")
    assert {job.stage for job, owner in plan.wanted() if owner.spec.name == "tiny"} == {first}
    has_its_tables("f676e6f", folder / "out")


def test_a_store_that_has_moved_to_s3_is_migrated_there(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = copy_of("43d2030", tmp_path)
    with s3.bucket() as uri:
        Store(uri).fs.put(str(folder / "out/store"), f"{uri}/moved", recursive=True)
        shutil.rmtree(folder / "out/store")
        flags = {"inline": True, "dry_run": True, "storage": f"{uri}/moved"}
        result = sweeper.sweep(with_its_settings(folder), "kept", folder / "out", **flags)
        assert result.summary.query("model == 'tiny' and task != 'wishes'").n.min() == 2
        cell = {"task": "synthetic-intent", "method": "msp"}
        assert len(result.predictions(**cell)) == 2 * 20


@pytest.mark.parametrize("after", [0, 1, 20])
def test_a_migration_that_is_stopped_half_way_loses_nothing(tmp_path, monkeypatch, after):
    folder, writing, written = copy_of("43d2030", tmp_path), Store.writing, []

    def until_stopped(store, key):
        if len(written) == after:
            raise KeyboardInterrupt
        written.append(key)
        return writing(store, key)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "writing", until_stopped)
        plan_of(folder / "kept.yaml", folder / "out")
    assert record.fields_in(folder / "out/kept")["format"] == 1
    has_its_tables("43d2030", folder / "out")
    plan = plan_of(
        with_its_settings(folder), folder / "out", ["tasks=[{name: synthetic-intent, limit: 20}]"]
    )
    assert runs_again(plan) == {"majority", "bag-of-words"}
    has_its_tables("43d2030", folder / "out")


def test_an_old_probe_gets_the_features_that_it_was_trained_on(tmp_path):
    folder = copy_of("43d2030", tmp_path)
    cells = opened(folder / "out")[0].record.cells
    assert {features.format_1 for cell in cells for features in cell.features} == {True}


def test_a_probe_is_not_reused_where_its_features_have_changed(tmp_path, monkeypatch):
    folder = copy_of("43d2030", tmp_path)
    monkeypatch.setattr(migration, "READ_PADDING", ("bart",))  # as which the scratch model is built
    saved = json.loads((folder / "out/kept/sweep.json").read_text())
    plan = migration._planned(saved, folder / "out/kept", Store(str(folder / "out/store")))
    stages = {key.partition("/")[0] for key, _ in migration._job_links(plan, plan.results)}
    assert stages == {"finetune", "score", "checkpoints"}
