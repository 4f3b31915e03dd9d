"""The report and MLflow's UI in a real browser, and a sweep that tracks to a real server."""

import os
import re
import shutil
import signal
import socket
from types import SimpleNamespace

import pytest
from command import descendants, mlflow_runs, start, still_running, sweep
from inline import finish, plan_of
from playwright.sync_api import expect, sync_playwright
from spaces import space

from sweeper import tables
from sweeper.output.publish import Publisher

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A finished sweep whose database is gone, so that `ui` has to rebuild it."""
    folder = tmp_path_factory.mktemp("served")
    changes = {"representations": ["embeddings", "states"], "seeds": 5}
    plan = finish(plan_of(space(folder, **changes), folder, ["finetune.order=[ordered, shuffled]"]))
    (folder / "small").mkdir()
    plan.inputs.save(folder)
    Publisher(plan, folder, None).final()
    (folder / "mlflow.db").unlink()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ui = start("ui", "--out", folder, "--port", port)
    try:
        link = next(line.split()[-1] for line in ui.stdout if line.startswith("small: "))
        yield SimpleNamespace(out=folder, link=link, uri=f"http://127.0.0.1:{port}", process=ui)
    finally:
        children = descendants(ui)
        ui.send_signal(signal.SIGINT)
        ui.communicate(timeout=60)
    assert not still_running(children)


@pytest.fixture(scope="module")
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs `chromium` on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*QUIET, LOOPBACK_ONLY])
        page = browser.new_page(viewport={"width": 1800, "height": 1000})
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        yield page


def test_the_report_shows_the_table_and_its_figures(served, page):
    page.goto((served.out / "small/report.html").as_uri())
    for mean in tables.summary(out=served.out)["mean"]:
        expect(page.locator("#accuracy-table")).to_contain_text(f"{mean:.1f}")
    widths = page.locator("img").evaluate_all("images => images.map(i => i.naturalWidth)")
    assert widths and all(widths)
    page.get_by_text("The p-values behind the stars").click()
    expect(page.get_by_text("after Holm's adjustment")).to_be_visible()


def test_the_link_lands_on_the_cells_and_they_can_be_compared(served, page):
    page.goto(served.link)
    expect(page.get_by_text("4 matching runs")).to_be_visible()
    expect(page.locator(".ag-header").get_by_text("mean", exact=True)).to_be_visible()
    page.locator(".ag-header-select-all input:visible").first.check()
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_text(re.compile("Comparing 4 Runs"))).to_be_visible()
    expect(page.get_by_role("tab", name="Scatter Plot")).to_be_visible()
    for figure in ("perplexity", "mean", "dialog_training"):
        expect(page.get_by_text(figure, exact=True).last).to_be_attached()


@pytest.mark.parametrize(("role", "count"), [("search", 2), ("replicate", 5)])
def test_a_filter_finds_the_runs_of_one_cell(served, page, role, count):
    page.goto("about:blank")
    page.goto(served.link)
    expect(page.get_by_text("4 matching runs")).to_be_visible()
    cell = "params.representation = 'states' and params.dialog_training = 'ordered'"
    box = page.get_by_placeholder("metrics.")
    box.fill(f"tags.role = '{role}' and {cell}")
    box.press("Enter")
    expect(page.get_by_text(f"{count} matching runs")).to_be_visible()
    page.locator(".ag-header-select-all input:visible").first.check()
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_text(re.compile(f"Comparing {count} Runs"))).to_be_visible()
    expect(page.get_by_role("tab", name="Parallel Coordinates Plot")).to_be_visible()


def test_the_ui_listens_on_loopback_only(served):
    sockets = [each for p in descendants(served.process) for each in p.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_a_sweep_tracks_to_a_server(served, tmp_path):
    finish(plan_of(space(tmp_path, "remote"), tmp_path / "runs"))
    done = sweep("--space", "remote.yaml", "--tracking-uri", served.uri, cwd=tmp_path)
    assert "MLflow is behind" not in done.stdout
    assert not (tmp_path / "runs/mlflow.db").exists()
    client, runs = mlflow_runs(None, "remote", served.uri)
    [summary] = (run for run in runs if run.data.tags["role"] == "summary")
    assert len(runs) == 7
    assert "report.html" in [file.path for file in client.list_artifacts(summary.info.run_id)]
