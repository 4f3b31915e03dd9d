"""The commands beside a sweep, on a shared store, and in unfriendly surroundings."""

import http.server
import json
import os
import re
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager, nullcontext

import namespaces
import pytest
from command import SWEEP, start, sweep
from inline import finish, plan_of, save
from spaces import MODEL, SMALL, space

import sweeper
from sweeper.cli.clean import clean
from sweeper.cli.report import report
from sweeper.cli.status import status
from sweeper.display.sweep import Command
from sweeper.report.tables.csv_files import as_csv
from sweeper.results import presence
from sweeper.results.folder import exclusive
from sweeper.run.listener import Listener
from sweeper.run.publish import writing_turn
from trainables.passwords import hidden
from trainables.stages import probe

BASELINE = {"models": ["majority"]}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def before_each_probe(monkeypatch, action):
    usual = probe.run
    monkeypatch.setattr(probe, "run", lambda jobs, store: (action(jobs[0]), usual(jobs, store)))


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """An output folder whose store is on a disk of its own."""
    folder = tmp_path_factory.mktemp("elsewhere")
    file = space(folder, **BASELINE)
    sweeper.sweep(file, out=folder / "out", storage=folder / "disk/store", inline=True)
    return folder


def test_without_its_store_nothing_is_written(elsewhere):
    out = elsewhere / "out"
    (elsewhere / "disk").rename(elsewhere / "away")
    before = contents(elsewhere)
    for command in (
        lambda: report(out=out),
        lambda: status(out=out),
        lambda: clean(out=out),
    ):
        with pytest.raises(sweeper.StoreError, match="Mount it"):
            command()
    assert contents(elsewhere) == before
    assert not (elsewhere / "disk").exists()
    sweeper.sweep(
        elsewhere / "small.yaml",
        out=out,
        storage=elsewhere / "disk/store",
        inline=True,
        dry_run=True,
    )
    with pytest.raises(sweeper.StoreError, match="Mount it"):  # a new store in its place is not it
        report(out=out)
    shutil.rmtree(elsewhere / "disk")
    (elsewhere / "away").rename(elsewhere / "disk")
    assert sweeper.load("small", out).complete


def test_status_reads_a_folder_that_it_cannot_write(elsewhere):
    if not namespaces.available() and not os.environ.get("CI"):
        pytest.skip("needs Linux namespaces and `unshare`")
    script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && ! touch "$0/x" && "$@"'
    inside = [*namespaces.UNSHARE, "--mount", "sh", "-c", script, elsewhere]
    done = subprocess.run(
        [*inside, *SWEEP, "status", "--out", elsewhere / "out"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "1 of 1 cells complete" in done.stdout


@pytest.mark.parametrize("stopped", [False, True])
def test_after_a_report_beside_a_sweep_the_files_match_the_store(tmp_path, monkeypatch, stopped):
    out = tmp_path / "out"

    def meanwhile(job):
        if job.tested and job.seed == 0:
            report(out=out)
            assert "0 of 1 cell" in (out / "small/report.html").read_text()

    class Stopping(Listener):
        @contextmanager
        def working(self, *_):
            yield lambda tallies: None
            if stopped:
                raise KeyboardInterrupt

    before_each_probe(monkeypatch, meanwhile)
    with pytest.raises(KeyboardInterrupt) if stopped else nullcontext():
        sweeper.sweep(space(tmp_path), out=out, inline=True, progress=Stopping())
    assert "1 of 1 cell" in (out / "small/report.html").read_text()
    assert (out / "small/summary.csv").read_text() == as_csv(sweeper.load("small", out).summary)
    assert ",complete," in (out / "small/summary.csv").read_text()


def test_a_report_that_had_to_wait_reads_the_store_afterwards(tmp_path):
    out = tmp_path / "out"
    save((plan := plan_of(space(tmp_path, **BASELINE), out)), out)
    with exclusive(out):  # as a sweep does
        with writing_turn(out / "small"):
            (beside := threading.Thread(target=report, kwargs={"out": out})).start()
            while not (out / "small/sweep.log").exists():  # it has seen the unfinished plan
                time.sleep(0.01)
            finish(plan)
            assert not (out / "small/summary.csv").exists()
        beside.join()
    assert ",complete," in (out / "small/summary.csv").read_text()


def test_clean_leaves_a_store_that_another_folders_sweep_is_using(elsewhere, tmp_path, monkeypatch):
    store, refusals = elsewhere / "disk/store", []

    def meanwhile(job):
        with pytest.raises(sweeper.BadInput, match="nothing was freed") as caught:
            clean(out=elsewhere / "out")
        refusals.append(str(caught.value))

    before_each_probe(monkeypatch, meanwhile)
    assert sweeper.sweep(space(tmp_path), out=tmp_path, storage=store, inline=True).complete
    assert str(tmp_path) in refusals[0]
    clean(out=elsewhere / "out")
    assert not list(store.glob("encode/*"))


def test_a_sweep_that_was_killed_holds_its_store_only_for_a_while(tmp_path, monkeypatch):
    store = plan_of(space(tmp_path, **BASELINE), tmp_path).results.store
    with presence.announced(store, tmp_path / "a"):
        assert presence.others(store, tmp_path / "b")
        assert not presence.others(store, tmp_path / "a")
        monkeypatch.setattr(presence, "SECONDS_OF_SILENCE", 0)
        assert not presence.others(store, tmp_path / "b")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at http://me:secret@host:5000/api failed", "at http://me:***@host:5000/api failed"),
        ("postgresql://me:s@c/ret@db/runs", "postgresql://me:***@db/runs"),
        ("mysql://db/runs?user=me&password=secret&a=1", "mysql://db/runs?user=me&password=***&a=1"),
        ("http://host:5000/x and me@host", "http://host:5000/x and me@host"),
    ],
)
def test_a_password_is_hidden_and_nothing_else(text, expected):
    assert hidden(text) == expected


def test_a_tracking_servers_password_is_sent_to_it_and_shown_nowhere(tmp_path, capfd):
    credentials = []

    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            credentials.append(self.headers["Authorization"])
            self.send_error(403)

        do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        uri, file = f"http://me:s3cret@127.0.0.1:{server.server_port}", space(tmp_path, **BASELINE)
        shown = Command("sweeper", inline=True)
        sweeper.sweep(file, out=tmp_path / "out", inline=True, tracking_uri=uri, progress=shown)
        server.shutdown()
    report(out=tmp_path / "out", tracking_uri=uri)  # and now nobody answers
    printed = "".join(capfd.readouterr())
    assert set(credentials) == {"Basic bWU6czNjcmV0"}
    assert printed.count("MLflow is behind") == 2
    assert "s3cret" not in printed
    assert "Traceback" in (tmp_path / "out/small/sweep.log").read_text()
    assert not [file for file, content in contents(tmp_path).items() if b"s3cret" in content]


@pytest.mark.parametrize("excluded", ["layer-0", ["layer-0", "layer-1"]])
def test_excluding_a_layer_leaves_the_others(tmp_path, checkpoint, excluded):
    models = [{"name": "m", "path": str(checkpoint("bert"))}, "majority"]
    changes = {"representations": ["layers"], "exclude": [{"representation": excluded}]}
    cells = plan_of(space(tmp_path, models=models, **changes), tmp_path).cells
    expected = [name for name in ("layer-1", "layer-2", "none") if name not in excluded]
    assert [cell.at.representation for cell in cells] == expected


def test_a_space_of_which_only_the_baseline_is_left_exits_2(tmp_path):
    file = space(tmp_path, models=["rnn-small", "majority"], methods=["msp"])
    done = sweep("--space", file, cwd=tmp_path, expect=2)
    assert "Only the majority baseline would run" in done.stderr
    assert "rnn-small: no decoder probe" in done.stderr


@pytest.mark.parametrize("flags", [["--inline"], pytest.param([], marks=pytest.mark.slow)])
def test_a_sweep_goes_on_when_its_reader_has_gone(tmp_path, flags):
    driver = start("--space", space(tmp_path, **BASELINE), *flags, cwd=tmp_path)
    assert driver.stdout.readline().startswith("small: 1 cells")
    driver.stdout.close()
    assert (driver.stderr.read(), driver.wait()) == ("", 0)
    assert (tmp_path / "runs/small/report.html").exists()


def test_the_plan_says_which_rows_of_a_corpus_were_left_out(tmp_path, capsys):
    dialogs = [{"turns": [f"hello {n}", "hi"][: 1 + (n > 2)]} for n in range(40)]
    (tmp_path / "c.jsonl").write_text("\n".join(map(json.dumps, dialogs)))
    file = space(tmp_path, corpus={"name": "c", "file": "c.jsonl"})
    for _ in range(2):  # the second time, the file is not read
        result = sweeper.sweep(file, out=tmp_path, inline=True, dry_run=True, progress=True)
        [note] = (note for note in result.notes if "c.jsonl" in note)
        assert "single turn, as do 3 of the 40 rows" in note
        assert note in capsys.readouterr().out


def test_the_commands_threads_do_not_spin(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    done = sweep("--space", space(tmp_path), "--inline", "--dry-run", cwd=tmp_path)
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", done.stderr)) == {"0"}


def test_the_plan_names_keys_that_have_no_effect(tmp_path):
    def ignored(**changes):
        notes = sweeper.sweep(SMALL | changes, out=tmp_path, inline=True, dry_run=True).notes
        return [note.split("`")[1] for note in notes if "no effect" in note or "unused" in note]

    assert ignored() == []
    assert ignored(models=[MODEL | {"separator": " | "}]) == ["separator"]
    assert ignored(tasks=[{"name": "synthetic-intent", "columns": {"text": "x"}}]) == ["columns"]
    assert ignored(models=["majority"], scratch={"width": 8}) == ["scratch"]
