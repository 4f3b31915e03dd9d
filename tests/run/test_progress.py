"""What a long sweep says while nothing ends, and when memory runs out."""

import gc
import io
import weakref

import pytest
import torch
from command import sweep
from inline import plan_of
from spaces import space

import sweeper
from sweeper.display import progress, terminal
from sweeper.display.sweep import Progress
from sweeper.plan.forecast import Tally
from sweeper.plan.stopwatch import Stopwatch
from trainables import worker
from trainables.failures import cause_of
from trainables.stages import loading
from trainables.training import device
from trainables.training.progress import Update


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def watch():
    return Stopwatch(Clock())


def test_the_time_left_follows_a_job_that_is_slower_than_forecast(watch):
    watch.started("job", "encode", 100)
    assert watch.seconds_left({"encode": 300}, 1) == 300
    for watch.clock.now, done in ((30, 40), (130, 50)):  # it was resumed at 40 of 100
        watch.heard("job", Update(done, 100, ""))
    assert watch.seconds_left({"encode": 100}, 8) == 500
    assert watch.seconds_left({"encode": 300}, 1) == pytest.approx(500 + 200 * 6.3, rel=0.1)


def test_it_does_not_count_down_while_nothing_ends(watch):
    watch.started("job", "encode", 100)
    watch.clock.now = 1000
    assert watch.seconds_left({"encode": 100}, 1) == 500


def test_each_stage_has_its_own_pace(watch):
    for stage, seconds in (("encode", 4000), ("search", 1000)):
        watch.started(stage, stage, 1000)
        watch.clock.now += seconds
        watch.stopped(stage, finished=True)
    found = [watch.seconds_left({stage: 100}, 1) for stage in ("encode", "search", "replicate")]
    assert found == pytest.approx([400, 100, 250], rel=0.01)


def test_a_worker_that_does_not_come_is_reported(watch, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    tallies, printed = {"encode": Tally(left=1, seconds_left=60)}, io.StringIO()
    meter = progress.Meter(terminal.console(printed), tallies, 1, watch)
    watch.clock.now = 600
    meter.update(tallies)
    watch.started("job", "encode", 60)
    meter.update(tallies)
    before, waiting, working = printed.getvalue().splitlines()
    assert "Waiting for a worker, for 10 min" in waiting
    assert "about 60 s left" in before
    assert "about 60 s left" in working


@pytest.mark.parametrize(
    ("precision", "native", "warns"),
    [("bf16", False, True), ("bf16", True, False), ("fp32", False, False)],
)
def test_emulated_bf16_is_warned_of(tmp_path, monkeypatch, capsys, precision, native, warns):
    monkeypatch.setattr(device, "has_bf16", lambda gpu: native)
    file = space(tmp_path, precision=precision)
    sweeper.sweep(file, out=tmp_path / "out", inline=True, dry_run=True, progress=Progress())
    assert ("has to emulate" in capsys.readouterr().out) == warns


def test_every_stage_shows_its_progress_inside_a_job(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "SECONDS_BETWEEN_UPDATES", 0)
    heard, real = [], Stopwatch.heard

    def note(self, name, progress):
        real(self, name, progress)
        heard.append((self.running[name].stage, progress))

    monkeypatch.setattr(Stopwatch, "heard", note)
    file = space(tmp_path, methods=["mlp", "msp"], probe={"max_epochs": 2}, mdl=True)
    assert sweeper.sweep(file, out=tmp_path / "out", inline=True, progress=Progress()).complete
    assert {stage for stage, _ in heard} == {"fine-tune", "score", "encode", "search", "replicate"}
    assert all(0 < progress.done <= progress.total + 1e-9 for _, progress in heard)
    encoded = [progress.done / progress.total for stage, progress in heard if stage == "encode"]
    assert encoded == sorted(encoded)
    assert encoded[-1] == 1


def test_a_worker_holds_no_model_of_a_job_that_has_ended(tmp_path, monkeypatch):
    built, real = [], loading.load

    def noting(*arguments, **options):
        model = real(*arguments, **options)
        built.append(weakref.ref(model.network))
        model.network.cycle = [model.network]  # as accelerate makes one
        return model

    monkeypatch.setattr(loading, "load", noting)
    plan = plan_of(space(tmp_path), tmp_path)
    gc.disable()  # a worker may not meet a full collection for many jobs
    try:
        while wanted := [job for job, _ in plan.wanted()]:
            report = worker.attempt(worker.Bundle((wanted[0],), plan.results.store.uri))
            plan.results.ran(wanted[:1], report["error"])
            assert not any(network() for network in built)
    finally:
        gc.enable()
    assert built


SLOW = """
import time
from torch import nn

class Slow(nn.Linear):
    def __init__(self, features, classes, dropout):
        super().__init__(features, classes)

    def forward(self, x):
        time.sleep(0.1 * self.training)
        return super().forward(x)
"""
GREEDY = SLOW.replace("time.sleep(0.1 * self.training)", "x.new_ones(2**45 * (len(x) > 8))")
ONE_PROBE = {"search": {"learning_rate": 1e-2, "dropout": 0}, "seeds": 1}


@pytest.mark.slow
def test_under_ray_too(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    own = {"name": "own", "code": "./slow.py:Slow"}
    # An epoch takes six seconds. A job must outlast its first silence and the wait for a line.
    epochs = (worker.SECONDS_BETWEEN_UPDATES + progress.SECONDS_BETWEEN_LINES) // 6 + 2
    probe = {"batch_size": 1, "max_epochs": epochs}
    file = space(tmp_path, methods=[own], probe=probe, **ONE_PROBE)
    assert ", step " in sweep("--space", file, "--workers", 1, cwd=tmp_path).stdout


def test_a_job_that_asks_for_too_much_memory_says_so(tmp_path, capsys):
    (tmp_path / "own.py").write_text(GREEDY)
    file = space(tmp_path, methods=[{"name": "own", "code": "./own.py:Slow"}], **ONE_PROBE)
    sweeper.sweep(file, out=tmp_path / "out", inline=True, progress=Progress())
    assert "ran out of memory. Lower `batch_size`" in capsys.readouterr().out
    assert "a GPU of" in cause_of(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate"))


@pytest.mark.slow
def test_so_does_one_whose_worker_ray_ends_for_lack_of_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.001")
    file = space(tmp_path, **ONE_PROBE)
    done = sweep("--space", file, "--workers", 1, cwd=tmp_path, expect=1)
    assert "its machine ran out of memory" in done.stdout
    assert "Traceback (most" not in done.stdout + done.stderr
