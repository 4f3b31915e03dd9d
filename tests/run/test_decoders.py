"""Decoder probes of any architecture, and cut decoders, from the space to the report."""

import pytest
import torch
from inline import Failed, collect, finish, plan_of, save
from safetensors.torch import load_file
from spaces import space

import sweeper
from sweeper.errors import BadInput
from sweeper.report.analysis import Analysis
from sweeper.report.text.caveats import caveats
from sweeper.space.cells import decoder_depth
from sweeper.tracking.runs import runs_of
from trainables.jobs import WEIGHTS
from trainables.probes.msp.cross_attention import CrossAttention
from trainables.store import checkpoints

CUT = "A decoder was cut: m keeps 1 block for mlp-deep, msp."


@pytest.fixture
def planned(tmp_path, checkpoint):
    def plan(family, *overrides, **changes):
        settings = {
            "models": [{"name": "m", "path": str(checkpoint(family))}],
            "tasks": [{"name": "synthetic-topic", "limit": 24}],
            "corpus": None,
            "methods": ["linear-adam", "mlp", "mlp-deep", "msp"],
            "representations": ["states"],
            "search": {"learning_rate": 1e-2, "dropout": 0.1},
            "probe": {"max_epochs": 1},
            "seeds": 1,
        }
        plan = plan_of(space(tmp_path, **settings | changes), tmp_path / "out", overrides)
        plan.advance()
        return plan

    return plan


def keys(plan):
    return {cell.at.method: cell.study.template.key for cell in plan.cells}


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_a_cut_is_in_the_keys_and_costs_of_only_the_jobs_that_it_changes(planned, family):
    whole, cut = planned(family), planned(family, "probe.decoder_layers=1")
    assert keys(planned(family, "probe.decoder_layers=2")) == keys(whole)
    assert dict(keys(cut).items() - keys(whole).items()).keys() == {"mlp-deep", "msp"}
    shares = [
        [mine.cost.flops / other.cost.flops for mine, other in steps if other.cost.flops]
        for steps in map(zip, *([cell.steps for cell in plan.cells] for plan in (cut, whole)))
    ]
    assert shares == [[1, 1, 1], [1, 1], [0.5, 0.5], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("config", "depth"),
    [
        ({"model_type": "blenderbot", "encoder_layers": 2, "decoder_layers": 12}, 12),
        ({"model_type": "t5", "num_layers": 4, "num_decoder_layers": 8}, 8),
        (
            {
                "model_type": "t5",
                "num_layers": 4,
                "num_decoder_layers": 8,
                "is_encoder_decoder": False,
            },
            4,
        ),
        ({"model_type": "gemma3", "text_config": {"num_hidden_layers": 34}}, 34),
        ({"model_type": "gpt2", "n_layer": 6, "decoder": True}, 6),
    ],
)
def test_the_depth_that_a_cut_is_held_against_is_the_decoders(config, depth):
    assert decoder_depth(config) == depth


def test_a_models_cut_overrides_a_methods_which_overrides_the_spaces(planned):
    methods = ["prompt", {"name": "msp", "probe": {"decoder_layers": 1}}]

    def cuts(*overrides):
        return [cell.decoder_layers for cell in planned("llama", *overrides, methods=methods).cells]

    assert cuts("probe.decoder_layers=5") == [None, 1]
    assert cuts("probe.decoder_layers=1", "models.m.probe.decoder_layers=2") == [None, None]


def test_a_cut_decoder_is_trained_smaller_and_every_output_says_so(planned, tmp_path):
    def stored_weights(plan):
        jobs = [cell.replicates[0][1] for cell in finish(plan).cells]
        files = [load_file(plan.results.store.folder(job.key) / WEIGHTS) for job in jobs]
        return [sum(tensor.numel() for tensor in file.values()) for file in files]

    probe = {"max_epochs": 1, "keep_weights": True}
    whole, cut = (
        planned("llama", probe=probe),
        planned("llama", probe=probe | {"decoder_layers": 1}),
    )
    *_, whole_deep, whole_msp = stored_weights(whole)
    *_, deep, msp = stored_weights(cut)
    assert msp < 0.7 * whole_msp
    assert (deep, whole_deep) == pytest.approx((msp, whole_msp), rel=0.15)

    for plan, kept in ((whole, [0, 0, 0, 0]), (cut, [0, 0, 1, 1])):
        save(plan, tmp_path / "out")
        result = sweeper.load("small", tmp_path / "out")
        assert result.summary.decoder_layers.fillna(0).tolist() == kept
        assert result.results.decoder_layers.fillna(0).tolist() == kept
        runs = [run for run in runs_of(collect(plan)) if "decoder_layers" in run.params]
        assert len(runs) == 3 * sum(kept)  # a cell, its point and its replicate
        assert (CUT in map(str, caveats(Analysis(collect(plan))))) == any(kept)


@pytest.mark.parametrize(("family", "name"), [("narrow-opt", "layer-1"), ("roberta", "states")])
def test_kept_weights_repeat_the_test_predictions(planned, tmp_path, family, name):
    rows = (f"{'az'[n % 2] * (4 + n // 2)},{('yes', 'no')[n % 2]}" for n in range(60))
    (file := tmp_path / "t.csv").write_text("\n".join(["text,label", *rows]))
    probe = {"max_epochs": 4, "batch_size": 8, "keep_weights": True, "decoder_layers": 1}
    task = {"name": "t", "file": str(file)}
    plan = planned(family, methods=["msp"], representations=[name], probe=probe, tasks=[task])
    save(finish(plan), tmp_path / "out")
    result = sweeper.load("small", tmp_path / "out")
    rows = result.predictions()
    assert rows.predicted.nunique() > 1
    dialogs = [[*history, text] for history, text in zip(rows.history, rows.text, strict=True)]
    assert result.predict(dialogs) == rows.predicted.tolist()


def test_the_check_refuses_an_architecture_that_cannot_be_a_decoder(planned):
    with pytest.raises(BadInput, match=r"`m`.*no decoder probe.*does not run on soft tokens"):
        planned("longformer")
    assert len(planned("longformer", exclude=[{"method": ["msp", "mlp-deep"]}]).cells) == 2


def test_a_leak_is_refused_in_the_check_and_before_the_first_step(planned, monkeypatch):
    passed = planned("llama", methods=["msp"])
    forward = CrossAttention.forward
    monkeypatch.setattr(
        CrossAttention, "forward", lambda self, x, s, m: forward(self, x, s, torch.zeros_like(m))
    )
    with pytest.raises(BadInput, match="reads states that are not in its source"):
        planned("roberta")
    monkeypatch.setattr(checkpoints, "train_resumably", lambda *_: pytest.fail("it was trained"))
    with pytest.raises(Failed, match="reads states that are not in its source"):
        finish(passed)
