import csv
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from itertools import product
from pathlib import Path

import pytest
from records import cell, data, full_sweep, model, outcome, trial

from sweeper.report.analysis import Analysis
from sweeper.report.report import write_report
from sweeper.report.tables import sheets
from sweeper.report.tables.csv_files import TABLES
from sweeper.report.tables.sheets import Field, Section, Sheet
from sweeper.report.tables.typeset import latex
from sweeper.report.text.escaping import for_latex, for_markdown

TASK = "intent (v2)@en"
LABELS = ["a+b", "=1+1", "NA", "<b>", r"$\nope$"] * 20
MODELS = ["../x", "<script>alert(1)</script>", r"[a]_|*$\nope{$ 50% & #é 模型"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def having(self, attribute):
        return [attrs[attribute] for _, attrs in self.tags if attribute in attrs]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run = trial(key="run", val_accuracy=None, curve=[{"train_loss": 4, "val_loss": 5}] * 3)
    known = {"source": "org/name@abc123", "training": [run], "parameters": 37_000_000}
    models = [model("transformer", 30, as_published=True, chosen="run", **known)]
    models += [model("transformer", 33, "shuffled"), model("b", 9, group="pretrained")]
    sweep = full_sweep(models, ["trec", "sgd"], methods=["mlp"], examples=60)
    tasks = [replace(task, citation=f"Authors of {task.name}") for task in sweep.tasks]
    space = {"tasks": ("trec", {"file": Path("tickets.csv")})}
    return write_report(
        Analysis(replace(sweep, tasks=tasks, space=space)), tmp_path_factory.mktemp("whole")
    )


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    cells = [
        cell([60 + 9 * i, 62 + 9 * i], LABELS, model=name, task=TASK, method="../../m")
        for i, name in enumerate(MODELS)
    ]
    cells.append(cell((), task=TASK, state="failed", reason='"><script>'))
    changes = {"tasks": [data(TASK, LABELS, synthetic=True)], "overrides": ["x=<i>_%"]}
    models = [model(name, 10 + i) for i, name in enumerate(MODELS)]
    folder = tmp_path_factory.mktemp("awkward") / "out" / "space"
    return write_report(Analysis(outcome(cells, models=models, name="<u>", **changes)), folder)


def test_the_page_is_self_contained_and_its_links_land(whole):
    page = Page(whole)
    assert len(page.having("src")) == 2 + 2 * 3 + 3 * 2  # the answer, the fits and the differences
    assert all(source.startswith("data:image/png") for source in page.having("src"))
    links = {link for link in page.having("href") if not link.startswith("data:")}
    files = {path.relative_to(whole.parent).as_posix() for path in whole.parent.glob("*/*")}
    assert links - {f"#{name}" for name in page.having("id")} == files | set(TABLES)


def test_the_page_has_every_part(whole):
    page = Page(whole)
    assert page.having("class").count("heat search") == 12
    assert page.having("class").count("heat confusion") == 12
    assert [tag for tag, _ in page.tags].count("svg") == 12 * 2 + 1
    provenance = ["file: tickets.csv", "2.13.0", "org/name@abc123", "digest of sgd", "90 s,"]
    for expected in [*provenance, "37,000,000", "Authors of trec", "Li et al., Table 1", "Too few"]:
        assert expected in page.text


def test_figures_are_saved_as_pdf_and_png(whole):
    names = {"answer", "fit-mlp-on-embeddings", "fit-mlp-on-states"}
    names |= {"difference-embeddings-minus-states", "difference-ordered-minus-shuffled"}
    names |= {"difference-one-model-minus-another"}
    names |= {f"diagnostic-{kind}" for kind in ("search", "curves", "dialog-training", "confusion")}
    saved = {path.name: path.read_bytes()[:4] for path in (whole.parent / "figures").iterdir()}
    starts = {"pdf": b"%PDF", "png": b"\x89PNG"}
    assert saved == {f"{name}.{kind}": start for name in names for kind, start in starts.items()}


def test_markdown_and_latex_print_the_same_table(tmp_path):
    cells = [cell([50, 51, 52], representation="embeddings"), cell([70, 72, 74])]
    write_report(Analysis(outcome(cells, limit=5)), tmp_path)
    md, tex = ((tmp_path / "tables" / f"accuracy.{kind}").read_text() for kind in ("md", "tex"))
    assert r"| mlp | states | **72.0**\* ±2.0 |" in md.splitlines()
    assert r"mlp & states & \textbf{72.0}\rlap{$^{*}$}\enspace{\scriptsize $\pm$2.0} \\" in tex
    assert r"\label{tab:trial-accuracy}" in tex
    assert "limited to 5" in md
    assert "limited to 5" in tex


def test_names_and_labels_reach_the_page_as_text(awkward):
    page = Page(awkward)
    assert {TASK, *LABELS, *MODELS} <= {text.strip() for text in page.texts}
    assert not {"script", "i", "u"} & {tag for tag, _ in page.tags}
    assert 'n = 0; "><script>' in page.having("title")


def test_labels_reach_the_csv_as_text(awkward):
    with (awkward.parent / "tables" / "confusion.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["label"] for row in rows} == {"a+b", "'=1+1", "NA", "<b>", r"$\nope$"}
    assert sum(int(row["count"]) for row in rows) == 2 * len(LABELS)


def test_a_name_never_becomes_a_path(awkward):
    root = awkward.parents[2]
    for path in filter(Path.is_file, root.rglob("*")):
        place = path.relative_to(root).as_posix()
        assert re.fullmatch(r"out/space/((tables/|figures/)?[a-z-]+\.[a-z]+|\.report-files)", place)


@pytest.mark.parametrize(
    ("escape", "text", "escaped"),
    [
        (for_markdown, "a|b <i>*c*\n[d](e)", r"a\|b \<i\>\*c\* \[d\](e)"),
        (for_latex, r"\input{x} 5%", r"\textbackslash{}input\{x\} 5\%"),
        (for_latex, "<b>_--é模", r"\textless{}b\textgreater{}\_-{}-é{[}U+6A21{]}"),
    ],
)
def test_escaping(escape, text, escaped):
    assert escape(text) == escaped


def test_a_long_table_is_split_into_floats_without_losing_a_row():
    rows = [[Field(f"row {i}")] for i in range(100)]
    tex = latex(Sheet("", ["head"], 1, [Section("title", rows)]), [], "tab:x")
    assert re.findall(r"\\label{(.*)}", tex) == ["tab:x", "tab:x-2", "tab:x-3"]
    floats = tex.split(r"\begin{table*}")
    assert [part.count("row ") for part in floats[1:]] == [40, 40, 20]


@pytest.mark.skipif(not (shutil.which("pdflatex") or os.environ.get("CI")), reason="needs pdflatex")
def test_the_latex_compiles(whole, awkward, tmp_path):
    tables = [path for report in (whole, awkward) for path in report.parent.glob("tables/*.tex")]
    assert len(tables) == 12
    body = "\n\\clearpage\n".join(path.read_text(encoding="utf-8") for path in tables)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdflatex and pdftotext")
def test_figures_stay_in_line_whatever_their_deviations(tmp_path):
    rows = [[Field("82.1", small=small)] for small in ("±1.0", "±10.0", "")]
    table = latex(Sheet("", ["x"], 0, [Section("", rows)]), [])
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}{table}\\end{{document}}")
    subprocess.check_output(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path)
    boxes = subprocess.check_output(["pdftotext", "-bbox", tmp_path / "paper.pdf", "-"], text=True)
    lefts = [float(x) for x in re.findall(r'xMin="([\d.]+)"[^>]*>82.1<', boxes)]
    assert lefts == pytest.approx([lefts[0]] * 3, abs=0.1)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_correlations_stay_legible_in_a_narrow_article(tmp_path):
    trained = product("abcd", ("ordered", "shuffled"))
    models = [
        model(name, 9 + n, order, group="pretrained") for n, (name, order) in enumerate(trained)
    ]
    tasks = ["dailydialog-emotion", "scenariosa-turns"]
    analysis = Analysis(full_sweep(models, tasks, ["mlp"], 30, kinds=["states"]))
    table = latex(sheets.correlations(analysis.correlations, analysis), [])
    body = table[table.index(r"\centering") : table.index(r"\resizebox")] + r"\sbox0{"
    body += table[table.index(r"\begin{tabular}") : table.index(r"\caption")]
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text(rf"{preamble}{body}\typeout{{width \the\wd0}}\end{{document}}")
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, text=True)
    assert 9 * 345 / float(re.search(r"width ([\d.]+)pt", log)[1]) > 8  # points, once it is shrunk


def test_a_sweep_with_no_finished_cell_has_a_report(tmp_path):
    cells = [
        cell((), state="pending", winner=None, search=[trial()]),
        cell([None], method="msp", state="failed", reason="its loss diverged"),
    ]
    page = Page(write_report(Analysis(outcome(cells, models=[model(perplexity=None)])), tmp_path))
    assert "0 of 2 cells complete, 1 pending, 1 failed" in page.text
    assert "nothing to conclude yet" in page.text
    assert "its loss diverged" in page.text
