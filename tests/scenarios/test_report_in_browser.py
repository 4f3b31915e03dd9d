"""What a reader of the report sees: on a screen, on a phone and on paper."""

import shutil
import subprocess
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from records import SEVEN, lis_table
from scenarios.browsing import chromium, new_page

from sweeper.report.analysis import Analysis
from sweeper.report.report import write_report

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("report_in_browser")]  # one fixture for all


@pytest.fixture(scope="module")
def sweep():
    whole = lis_table(models=1, examples=60, classes=["预订航班", "问候", "投诉"])
    failed = replace(whole.cells[3], state="failed", reason="it ran out of memory", replicates=[])
    return replace(whole, cells=[*whole.cells[:3], failed, *whole.cells[4:]])


@pytest.fixture(scope="module")
def address(sweep, tmp_path_factory):
    return write_report(Analysis(sweep), tmp_path_factory.mktemp("report")).as_uri()


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def opened(browser, address, width=1280, **options):
    page = new_page(browser, width, **options)
    page.goto(address)
    return page


def test_a_number_leads_to_its_cell_and_back_returns_to_the_table(browser, address, sweep):
    page, own = opened(browser, address), sweep.cells[0]
    number = page.locator("#accuracy-table td a").first
    figure = number.inner_text()
    number.click()
    card = page.locator("article:visible")
    expect(card).to_have_count(1)
    for text in (
        "transformer, ordered: mlp on embeddings, trec",
        f"Its test accuracy is {figure}",
        f"learning_rate: {own.winner.learning_rate:g}",
        *(f"{run.test_accuracy:.1f}" for run in own.replicates),
        "I would like to.",
    ):
        expect(card).to_contain_text(text)
    for part in (".search", "svg", ".confusion"):
        expect(card.locator(part).first).to_be_visible()
    page.reload()
    expect(card).to_contain_text(f"Its test accuracy is {figure}")
    page.go_back()
    expect(number).to_be_in_viewport()
    last = page.locator("#accuracy-table td a").last
    last.click()
    card.get_by_text("Back to the table").click()
    expect(last).to_be_in_viewport()
    page.locator("#accuracy-table").get_by_text("failed").click()
    expect(card).to_contain_text("it ran out of memory")


def test_a_warning_leads_to_its_cells_and_they_lead_to_it(browser, address):
    page = opened(browser, address)
    warning = page.locator(".caution", has_text="edge of the search")
    expect(warning).to_contain_text("search.learning_rate")
    warning.locator("summary").click()
    warning.locator("li a").first.click()
    page.locator("article:visible").get_by_text("edge of the search").click()
    expect(warning).to_be_in_viewport()


@pytest.mark.parametrize("width", [390, 800, 1280])
def test_the_answer_is_on_the_first_screen_and_no_table_or_figure_is_cut(browser, address, width):
    page = opened(browser, address, width)
    for part in ("h1", "#answer img"):
        expect(page.locator(part).first).to_be_in_viewport(ratio=0.99)
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    overflows = "boxes => boxes.map(box => box.scrollWidth - box.clientWidth)"
    assert set(page.locator(".fit").evaluate_all(overflows)) == {0}
    smallest_text = 7 / (3.5 * 72)  # of a panel's width
    assert page.locator("img").first.bounding_box()["width"] * smallest_text > 9.5


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_the_theme_is_the_readers(browser, address, scheme, is_dark):
    body = opened(browser, address, color_scheme=scheme).locator("body")
    red = "(body, key) => Number(getComputedStyle(body)[key].match(/\\d+/)[0])"
    paper, ink = (body.evaluate(red, key) for key in ("backgroundColor", "color"))
    assert (ink - paper if is_dark else paper - ink) > 180


def test_chinese_labels_stand_upright(browser, address):
    label = opened(browser, f"{address}#cell-1").locator("#cell-1 .confusion span").first
    tops = label.evaluate("""span => [0, 1].map(n => {
        const range = document.createRange();
        range.setStart(span.firstChild, n);
        range.setEnd(span.firstChild, n + 1);
        return range.getBoundingClientRect().top;
    })""")
    assert tops[0] < tops[1]


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_the_printed_page_is_short_and_has_every_column(browser, address, tmp_path):
    page = opened(browser, address)
    row = page.locator("#accuracy-table tr").last.inner_text().split()
    page.pdf(path=tmp_path / "page.pdf", format="A4", margin={"left": "1cm", "right": "1cm"})
    text = subprocess.check_output(["pdftotext", "-raw", tmp_path / "page.pdf", "-"], text=True)
    printed = "".join(text.split())
    assert all(part in printed for part in [*row, *SEVEN, "average"])
    assert "Someexamplesthatitgetswrong" not in printed
    assert text.count("\f") <= 4
