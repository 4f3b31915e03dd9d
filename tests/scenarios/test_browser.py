"""MLflow's UI in a real browser, and a sweep that tracks to a real server."""

import re
import signal
import socket
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from command import descendants, mlflow_runs, start, still_running, sweep
from inline import finish, plan_of, save
from playwright.sync_api import expect
from scenarios.browsing import chromium, new_page
from spaces import space

from sweeper import tables
from sweeper.run.publish import Publisher
from sweeper.tracking.destination import Destination

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]  # one fixture for all


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A finished sweep whose database is gone, so that `ui` has to rebuild it."""
    folder = tmp_path_factory.mktemp("served")
    changes = {"representations": ["embeddings", "states"], "seeds": 5}
    plan = finish(plan_of(space(folder, **changes), folder, ["finetune.order=[ordered, shuffled]"]))
    (folder / "small").mkdir()
    save(plan, folder)
    Publisher(folder / plan.inputs.name, Destination()).final()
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
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    with new_page(browser) as fresh:
        yield fresh


def shows(page, count, column):
    expect(page.get_by_text(f"{count} matching run")).to_be_visible()
    top = page.locator(f".ag-row[row-index='0'] [col-id='metrics.`{column}`']")
    expect(top).to_have_text(re.compile(r"\d"))
    expect(top).to_be_in_viewport()


def close_assistant(page):
    """It opens on a first visit, and covers the scores."""
    page.locator("[data-component-id='mlflow.assistant.chat_panel.close']").click()


def choose(page, view):
    page.get_by_test_id("saved-views-trigger").click()
    page.get_by_text(view, exact=True).click()


def test_the_link_shows_whole_names_and_leads_to_every_view(served, page):
    page.goto(served.link)
    close_assistant(page)
    shows(page, 2, "mean")
    names = page.locator(".ag-row a", has_text=" / ")
    assert not any(names.evaluate_all("all => all.map(a => a.scrollWidth > a.clientWidth)"))
    expect(page.get_by_text("best probe on validation data")).to_be_in_viewport()
    choose(page, "Cells")
    shows(page, 4, "Rank")
    choose(page, "Replicates")
    shows(page, 20, "test_accuracy")
    choose(page, "Searches")
    shows(page, 8, "Validation")
    choose(page, "Dialog training and weights")
    shows(page, 2, "perplexity")
    weights = page.locator(".ag-row [col-id='tags.`weights`']").first.inner_text()
    assert Path(weights, "model.safetensors").exists()
    choose(page, "Report")
    shows(page, 1, "cells")


def test_the_bare_address_lists_the_best_probes_first_and_links_to_their_scores(served, page):
    page.goto(served.uri)
    close_assistant(page)
    page.get_by_text("Model training").first.click()
    page.get_by_text("small", exact=True).first.click()
    expect(page.locator(".ag-row[row-index='0'] a", has_text="best: ")).to_be_visible()
    with page.expect_popup() as opened:
        page.get_by_text("Show the scores").click()
    shows(opened.value, 2, "mean")


def test_the_report_opens_from_the_ui_with_its_table_and_figures(served, page):
    page.goto(served.link)
    page.goto(f"{served.uri}/{page.get_by_text('Open the report').get_attribute('href')}")
    report = page.frame_locator("iframe")
    for mean in tables.summary("small", out=served.out)["mean"]:
        expect(report.locator("#accuracy-table")).to_contain_text(f"{mean:.1f}")
    widths = report.locator("img").evaluate_all("images => images.map(i => i.naturalWidth)")
    assert widths and all(widths)
    expect(page.get_by_text("report.zip")).to_be_visible()


def test_cells_are_compared_by_their_rank_and_layer(served, page):
    page.goto(served.link)
    choose(page, "Cells")
    expect(page.get_by_text("4 matching runs")).to_be_visible()
    page.locator(".ag-header-select-all input:visible").first.check()
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_text(re.compile("Comparing 4 Runs"))).to_be_visible()
    plot = page.get_by_role("tabpanel")
    expect(plot.get_by_text("Rank", exact=True).first).to_be_visible()
    page.get_by_role("tab", name="Scatter Plot").click()
    expect(plot.locator(".xtitle")).to_have_text("Layer")
    expect(plot.locator(".ytitle")).to_have_text("Rank")


@pytest.mark.parametrize(("role", "count"), [("search", 2), ("replicate", 5)])
def test_a_filter_finds_the_runs_of_one_cell(served, page, role, count):
    page.goto(served.link)
    expect(page.get_by_text("2 matching runs")).to_be_visible()
    cell = "params.representation = 'states' and params.dialog_training = 'ordered'"
    box = page.get_by_placeholder("metrics.")
    box.fill(f"tags.role = '{role}' and {cell}")
    box.press("Enter")
    expect(page.locator(".ag-row a", has_text="best: ")).to_have_count(0)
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
    assert len(runs) == 8
    archive = client.download_artifacts(summary.info.run_id, "report.zip", str(tmp_path))
    names = set(zipfile.ZipFile(archive).namelist())
    assert {"remote/report.html", "remote/results.csv", "remote/tables/accuracy.tex"} <= names
