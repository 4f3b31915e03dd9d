"""A container's limits count, and a file that would not fit is refused before it is unpacked."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import namespaces
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")

ROOT = Path(__file__).parents[2]
GB = 10**9
LONG = "many words " * 2900

# The start of a script in which `command` runs the command, and returns what it told the user.
COMMANDS = """
import contextlib, io, json, sys
from sweeper.cli import main

def command(*arguments):
    sys.argv = ["sweeper", *arguments]
    said = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        with contextlib.suppress(SystemExit):
            main()
    return said.buffer.getvalue().decode()
"""
IN_A_CONTAINER = """
import os, pathlib, subprocess, types, psutil
os.sched_getaffinity = lambda _: set(range(64))
psutil.virtual_memory = lambda: types.SimpleNamespace(total=512 * 10**9, available=500 * 10**9)
runs = json.loads(sys.argv[1])
subprocess.run(["mount", "--bind", "groups", f"/proc/{os.getpid()}/cgroup"], check=True)
for groups, files, arguments in runs:
    pathlib.Path("groups").write_text(groups)
    subprocess.run(["mount", "-t", "tmpfs", "none", "/sys/fs/cgroup"], check=True)
    for name, content in files.items():
        file = pathlib.Path("/sys/fs/cgroup", name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{content}\\n")
    print(command(*arguments), flush=True)
    print("\\f", flush=True)
"""


def python(script, argument, folder, before=()):
    start = f"import sys; sys.path.insert(0, {str(ROOT)!r})"
    arguments = [*before, sys.executable, "-c", start + COMMANDS + script, json.dumps(argument)]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.split("\f")


def test_the_plan_and_the_reader_keep_within_the_limits_of_control_groups(tmp_path):
    if not namespaces.available():
        pytest.skip("needs Linux namespaces")
    (tmp_path / "groups").touch()
    (tmp_path / "rows.csv").write_text("text,label\n" + "a,b\n" * 2_000_000)
    transformers.LlamaConfig(architectures=["LlamaForCausalLM"]).save_pretrained(tmp_path / "7b")
    tasks = [{"name": "synthetic-intent", "limit": 20}]
    space = {"models": [{"name": "m", "path": "./7b"}], "tasks": tasks, "corpus": None}
    space |= {"methods": ["linear"], "representations": ["states"], "precision": "fp32"}
    (tmp_path / "s.yaml").write_text(json.dumps(space))
    plan = ["--space", "s.yaml", "--dry-run"]
    small = ["--space", "demo", "--dry-run", "--limit", "20"]
    old = "3:cpu,cpuacct:/slurm/job\n4:memory:/slurm/job\n"
    quota = {"cpu/slurm/cpu.cfs_quota_us": 300_000, "cpu/slurm/cpu.cfs_period_us": 100_000}
    quota |= {"cpu/slurm/job/cpu.cfs_quota_us": -1, "cpu/slurm/job/cpu.cfs_period_us": 100_000}
    runs = [
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, small),
        ("0::/\n", {"cpu.max": "400000 100000", "memory.max": 16 * GB}, small),
        ("0::/job/step\n", {"job/memory.max": 7 * GB, "job/step/memory.max": "max"}, small),
        (old, quota, small),
        (old, {"memory/slurm/memory.limit_in_bytes": 16 * GB}, plan),
        ("0::/job/step\n", {"job/memory.max": 2 * GB}, ["data", "rows.csv"]),
    ]
    said = python(IN_A_CONTAINER, runs, tmp_path, [*namespaces.UNSHARE, "--mount"])
    assert re.findall(r"with (\d+) at a time", "".join(said[:4])) == ["64", "4", "2", "3"]
    weights, on_disk = re.findall(r"the (\S+) GB of m do not fit, so (\S+) GB on disk", said[4])[0]
    assert 8 < float(weights) - float(on_disk) < 0.8 * 16
    assert "too large to read" in said[5]


UNDER_A_CAP = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2_500_000_000,) * 2)
for file in json.loads(sys.argv[1]):
    said = command("data", file)
    # Its own ru_maxrss would begin at the size of the process that started it.
    own = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    others = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(json.dumps([said, max(own, others) * 1024]), "\\f", flush=True)
"""
SHEET = (
    '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">{}</worksheet>'
)


def workbook(path, rows, after="", padding=0):
    """A workbook whose shared strings are `text`, `label`, `a`, `b` and a long one."""
    book = openpyxl.Workbook()
    book.active.append(["text", "label", "a", "b", LONG])
    book.save(path)
    with zipfile.ZipFile(path) as saved:
        parts = {name: saved.read(name) for name in saved.namelist() if "sheet1" not in name}
    strings = "".join(f"<si><t>{text}</t></si>" for text in ("text", "label", "a", "b", LONG))
    parts["xl/sharedStrings.xml"] = f"<sst>{strings}</sst>"
    header = '<row><c t="s"><v>0</v></c><c t="s"><v>1</v></c></row>'
    start, end = SHEET.format(f"<sheetData>{header}{rows}|</sheetData>{after}").split("|")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
        with archive.open("xl/worksheets/sheet1.xml", "w", force_zip64=True) as sheet:
            sheet.writelines([start.encode(), *[b" " * 10**6] * padding, end.encode()])


def open_document(path, rows):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="s">{rows}</table:table>')


def write_bombs(folder):
    long, label = '<c t="s"><v>4</v></c>', '<c t="s"><v>2</v></c>'
    workbook(folder / "shared.xlsx", f"<row>{long}{label}</row>" * 200_000)
    workbook(folder / "sparse.xlsm", '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>')
    merged = '<mergeCells><mergeCell ref="A2:A200000"/></mergeCells>'
    rows = f"<row>{long}{label}</row>" + f"<row><c/>{label}</row>" * 200_000
    workbook(folder / "merged.xlsx", rows, merged)
    workbook(folder / "padded.xlsx", "", padding=900)
    text = f"<text:p>{LONG}</text:p>"
    cell = f'<table:table-cell office:value-type="string">{text}</table:table-cell>'
    row = f'<table:table-row table:number-rows-repeated="200000">{cell}</table:table-row>'
    open_document(folder / "repeated.ods", row)

    def parquet(name, options=(), **columns):
        pq.write_table(pa.table(columns), folder / f"{name}.parquet", **dict(options))

    texts = pa.DictionaryArray.from_arrays(np.zeros(200_000, np.int32), [LONG])
    one_list = pa.ListArray.from_arrays([0, len(texts)], texts)
    plain = {"store_schema": False}
    parquet("dictionary", plain, text=texts, label=["a"] * len(texts))
    parquet("categories", text=texts, label=["a"] * len(texts))
    parquet("nested", plain, turns=one_list, label=["a"])
    parquet("sampled", plain, other=one_list)
    nothing = pa.ListArray.from_arrays([0, 60_000_000], pa.nulls(60_000_000, pa.bool_()))
    parquet("runs", turns=nothing, label=["a"])


@pytest.mark.slow
def test_a_small_file_that_unpacks_to_gigabytes_is_refused_and_a_large_one_is_read(tmp_path):
    write_bombs(tmp_path)
    bombs = sorted(file.name for file in tmp_path.iterdir())
    texts = [f"{n} {LONG[:300]}" for n in range(20_000)]
    pq.write_table(pa.table({"text": texts, "label": ["a", "b"] * 10_000}), tmp_path / "ok.parquet")
    row = '<row><c t="str"><v>{}</v></c><c t="s"><v>{}</v></c></row>'
    workbook(tmp_path / "ok.xlsx", "".join(row.format(t, 2 + n % 2) for n, t in enumerate(texts)))
    files = [*bombs, "ok.parquet", "ok.xlsx"]
    runs = dict(zip(files, map(json.loads, python(UNDER_A_CAP, files, tmp_path)), strict=False))
    for bomb in bombs:
        said, peak = runs[bomb]
        assert f"{bomb} is too large to read" in said
        assert peak < GB, bomb
    for file in files[-2:]:
        assert "error" not in runs[file][0]
        assert "many words" in runs[file][0]
