import math

import pytest
import tiny
import torch
from inline import collect, finish, plan_of
from safetensors.torch import load_file
from spaces import MODEL, space, table
from torch.nn.functional import cross_entropy

from sweeper.plan.forecast import Forecast
from sweeper.report.analysis import Analysis
from sweeper.report.plots import controls
from sweeper.report.report import write_report
from sweeper.report.tables import frames
from trainables.models.text.perturbations import untrained
from trainables.probes.inputs import Labelled, Vectors
from trainables.probes.mlp import Mlp
from trainables.probes.online_code import block_ends, codelength
from trainables.stages import encode


def swept(folder, *overrides, **changes):
    plan = plan_of(space(folder, **changes), folder / "out", overrides)
    plan.advance()
    expected = sum(tally.left for tally in Forecast(plan, gpu=False).tallies().values())
    assert len(finish(plan).results.fresh) == expected
    return plan


def test_all_layers_come_from_one_pass_and_are_drawn(tmp_path, checkpoint, monkeypatch):
    passes, run = [], encode.run
    monkeypatch.setattr(
        encode, "run", lambda jobs, store: passes.append(len(jobs)) or run(jobs, store)
    )
    plan = swept(
        tmp_path, models=[{"name": "m", "path": str(checkpoint("llama"))}], representations="layers"
    )
    assert passes == [3]
    [[spots]] = (lines.values() for lines in controls.by_layer(Analysis(collect(plan))).values())
    assert [(s.x, s.cell.at.representation) for s in spots] == [(n, f"layer-{n}") for n in range(3)]
    write_report(Analysis(collect(plan)), tmp_path)
    assert (tmp_path / "figures/control-layers.pdf").exists()


@pytest.mark.parametrize("family", tiny.ALL)
def test_random_weights_keep_nothing_of_the_trained_ones(load, family):
    model = load(family)
    with torch.no_grad():
        for weight in model.network.parameters():
            weight.fill_(7)
    fresh = dict(untrained(model).network.named_parameters())
    assert fresh.keys() == dict(model.network.named_parameters()).keys()
    assert not any((weight == 7).any() for weight in fresh.values())


def test_the_controls_fall_below_the_probe_and_are_reported(tmp_path):
    plan = swept(
        tmp_path,
        "probe.max_epochs=30",
        "search.learning_rate=1e-2",
        models=[MODEL | {"scratch": MODEL["scratch"] | {"width": 48}}],
        corpus={"name": "synthetic", "limit": 100},
        tasks=["synthetic-intent"],
        perturbations=["none", "random-weights", "permuted-labels"],
        mdl=True,
        seeds=1,
    )
    real, permuted, random = frames.summary(Analysis(collect(plan))).to_dict("records")
    assert permuted["mean"] < 40 < 60 < real["mean"]  # chance is 25
    assert real["selectivity"] == pytest.approx(real["mean"] - permuted["mean"])
    assert real["codelength"] != random["codelength"]
    assert real["compression"] == pytest.approx(320 * 2 / real["codelength"])
    assert permuted["compression"] < 1.02 < 1.1 < real["compression"]
    page = write_report(Analysis(collect(plan)), tmp_path).read_text()
    assert "controls-table" in page
    for name in ("true-labels-minus-permuted-labels", "trained-weights-minus-random-weights"):
        assert (tmp_path / f"figures/difference-{name}.png").exists()


def test_the_online_code_charges_each_label_once_by_a_probe_that_has_not_seen_it():
    def bits(features, learning_rate):
        data = Labelled(Vectors(features, torch.device("cpu")), torch.arange(100) % 2)

        def loss_after(sent, block):
            probe = Mlp([features.shape[1], 2], 0)
            for weight in probe.parameters():
                torch.nn.init.zeros_(weight)
            optimizer = torch.optim.Adam(probe.parameters(), learning_rate)
            for _ in range(20):
                optimizer.zero_grad()
                cross_entropy(probe(sent.inputs.features), sent.targets).backward()
                optimizer.step()
            return cross_entropy(
                probe(block.inputs.features), block.targets, reduction="sum"
            ).item()

        return codelength(data, loss_after, classes=2, seed=0)

    telling = torch.eye(2).repeat(50, 1)
    assert block_ends(100) == [1, 2, 3, 6, 12, 25, 50, 100]
    assert bits(telling, 0) == pytest.approx(100 * math.log2(2))
    assert bits(telling, 0.5) < 25
    assert bits(torch.eye(100), 0.5) > 95  # these can only be memorised


def test_snapshots_are_moments_of_the_real_training_and_stay_out_of_the_correlation(tmp_path):
    plan = swept(tmp_path, "models.tiny.finetune.snapshots=[0, 0.5, 2]")
    whole, *snapshots = plan.subjects
    assert plan.results[whole.models[0]]["best_epoch"] == 2
    final, last = (
        load_file(plan.results.store.folder(subject.models[0].key) / "model.safetensors")
        for subject in (whole, snapshots[-1])
    )
    assert all(torch.equal(final[name], last[name]) for name in final)
    fit = table(plan).groupby("model").perplexity.first()
    assert fit["tiny@0"] > fit["tiny@0.5"] > fit["tiny@2"] == fit["tiny"]
    assert set(frames.correlations(Analysis(collect(plan))).n) == {1}
    [[spots]] = (
        lines.values() for lines in controls.during_training(Analysis(collect(plan))).values()
    )
    assert [spot.x for spot in spots] == [fit[f"tiny@{epochs}"] for epochs in (0, 0.5, 2)]
    write_report(Analysis(collect(plan)), tmp_path)
    assert (tmp_path / "figures/control-dynamics.png").exists()
