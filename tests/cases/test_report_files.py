"""A report overwrites and deletes only the tables and figures that a report wrote."""

import json

import pytest

import sweeper

OLD = ["figures/fit-mlp-on-states.pdf", "figures/control-layers.png", "tables/perplexity.tex"]
MINE = ["figures/fit-for-my-talk.pdf", "figures/difference-mine.png", "tables/mine.tex"]


@pytest.fixture
def run(tmp_path):
    """Runs a sweep of the given baseline, always under one name, and returns its folder."""
    rows = [f"{('good', 'bad')[n % 2]} thing {n},{'ab'[n % 2]}" for n in range(60)]
    (tmp_path / "task.csv").write_text("\n".join(["text,label", *rows]))

    def run(model):
        space = {"models": [model], "tasks": [{"name": "t", "file": "task.csv"}]}
        (tmp_path / "s.yaml").write_text(json.dumps(space))
        return sweeper.sweep(tmp_path / "s.yaml", out=tmp_path / "out", inline=True).folder

    return run


def put(folder, names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("not by this report")


def kept(folder, names):
    files = [name for name in names if (folder / name).exists()]
    return [name for name in files if (folder / name).read_bytes() == b"not by this report"]


def test_a_users_files_stay_whatever_their_names_and_our_stale_ones_go(run):
    folder = run("majority")
    theirs = [*MINE, *OLD, "tables/classes.tex"]
    put(folder, theirs)
    run("bag-of-words")
    assert kept(folder, theirs) == theirs
    assert "files of yours have their names: tables/classes.tex." in (
        (folder / "report.html").read_text()
    )
    ours = [folder / "tables/classes.md", folder / "figures/diagnostic-confusion.pdf"]
    assert all(file.exists() for file in ours)
    run("majority")
    assert not any(file.exists() for file in ours)
    assert kept(folder, theirs) == theirs


def test_a_folder_from_before_the_record_loses_only_names_that_we_wrote(run):
    folder = run("majority")
    (folder / ".report-files").unlink(missing_ok=True)
    put(folder, [*MINE, *OLD, "tables/accuracy.tex"])
    run("bag-of-words")
    assert kept(folder, [*MINE, *OLD, "tables/accuracy.tex"]) == MINE
