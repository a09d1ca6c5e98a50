"""The report, used in headless Chromium."""

import time
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import gpuens
from tests.analysis.studies import sweep
from tests.matrices import make_matrix
from tests.outside import chromium, pdf_pages, typeset

DATASETS = ["Zebra", "apple", "=1+1", "Mango_5%", *(f"set{number:02}" for number in range(56))]
TABLE = "#procedures .table:not([hidden])"
DETECTORS = "#detectors .table:not([hidden])"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture(scope="module")
def study():
    given = []
    for seed, name in enumerate(DATASETS):
        m, lacking = make_matrix(width=4, seed=seed), {} if name == "apple" else {"sod": "it timed out"}
        given.append(gpuens.ScoreMatrix(m.scores, m.labels, m.reference, name=name, left_out=lacking))
    return sweep(given, min_size=2)


@pytest.fixture(scope="module")
def report(browser, study, tmp_path_factory):
    return gpuens.report(study, tmp_path_factory.mktemp("report") / "report.html")


class Tab:
    def __init__(self, browser, folder):
        self.browser, self.folder = browser, folder

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def each(self, selector, expression="e.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((e) => {expression})"
        return self.browser.execute_script(script, selector)

    def click(self, selector, text):
        element = self.browser.find_elements("css selector", selector)[self.each(selector).index(text)]
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def names(self, table):
        return self.each(f"{table} tbody tr:not([hidden]) th")

    def pasted(self):
        self.browser.execute_script("document.body.append(document.createElement('textarea'))")
        area = self.find("textarea:last-of-type")
        area.send_keys("\ue009v")  # Control and V
        return [line.split("\t") for line in area.get_property("value").strip("\n").splitlines()]

    def downloaded(self, name):
        deadline = time.monotonic() + 30
        while not (self.folder / name).exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        return self.folder / name

    def resize(self, width):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width < 500}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


@pytest.fixture
def tab(browser, report, tmp_path):
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    opened = Tab(browser, tmp_path)
    opened.resize(1200)
    browser.get(report.as_uri())
    yield opened
    assert browser.get_log("browser") == []


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("intervals", [False, True])
def test_a_copied_table_has_its_headings_over_its_numbers(tab, study, by_hand, intervals):
    if intervals:
        tab.find("[name=intervals]").click()
    if by_hand:
        tab.browser.execute_script("getSelection().selectAllChildren(arguments[0])", tab.find(f"{TABLE} table"))
        tab.find("body").send_keys("\ue009c")
    else:
        tab.click(f"{TABLE} button", "Copy")
    head, *rows = tab.pasted()
    pasted = pd.DataFrame(rows, columns=head).set_index("Procedure")
    for heading, measure in (("AUC", "auc"), ("AUC − best", "dauc_best")):
        numbers = pasted[heading].map(lambda cell: float(cell.split()[0]))
        assert numbers.to_dict() == pytest.approx(study.table()[measure].to_dict(), abs=5e-5)
    assert any("[" in cell for cell in rows[0]) == intervals


def test_tables_and_figures_can_be_downloaded(tab, study):
    tab.click(f"{TABLE} button", "CSV")
    saved = pd.read_csv(tab.downloaded("procedures.csv"), index_col="Procedure").loc[[*study.procedures]]
    expected = gpuens.analyse(study).table()[["auc", "auc_low", "ge_best_high"]]
    np.testing.assert_allclose(saved[["AUC", "AUC low", "Share ≥ best high"]], expected, rtol=1e-7)
    tab.click("#datasets > .table button", "CSV")
    assert pd.read_csv(tab.downloaded("datasets.csv"))["Data set"][0] == "'=1+1"
    tab.click("#sizes a", "Download SVG")
    assert ElementTree.parse(tab.downloaded("sizes.svg")).getroot().tag.endswith("svg")


def test_downloaded_latex_compiles(tab, study, tmp_path):
    tab.find("[name=intervals]").click()
    sources = []
    for table, name in ((TABLE, "procedures"), ("#datasets > .table", "datasets"), ("#left-out", "left-out")):
        tab.click(f"{table} button", "LaTeX")
        sources.append(tab.downloaded(f"{name}.tex").read_text("utf-8"))
    assert rf"\textbf{{{study.table()['auc'].max():.4f}}} {{\scriptsize [" in sources[0]
    text = typeset(sources, tmp_path)
    assert "Zebra" in text and "5%" in text


def test_the_selector_shows_detectors_under_any_procedure(tab, study):
    for procedure in study.procedures:
        tab.click("[name=procedure] option", procedure)
        frame = gpuens.analyse(study).contributions(procedure)
        assert tab.names(DETECTORS) == frame.index.tolist()
        expected = ["{:+z.4f} [{:+z.4f}, {:+z.4f}]".format(*row) for row in frame.to_numpy()]
        assert tab.each(f"{DETECTORS} td:nth-child(3)", "e.innerText") == expected


def test_the_sort_outlasts_a_switch(tab, study):
    for _ in range(2):
        tab.click(f"{TABLE} th", "AUC − best")
    tab.click("[name=baseline] option", "all detectors of the data set")
    assert tab.find(TABLE).get_attribute("data-choice") == "pool dataset"
    assert tab.names(TABLE) == study.table("pool")["dauc_best"].sort_values().index.tolist()
    assert tab.each(f"{TABLE} [aria-sort=ascending]") == ["AUC − best"]


def test_data_sets_are_in_order_can_be_filtered_and_name_what_they_lack(tab):
    table = "#datasets > .table"
    assert tab.names(table) == sorted(DATASETS, key=str.lower)
    assert not {"Source", "Repeats", "Its spread"} & {*tab.each(f"{table} thead th")}  # they would be empty
    tab.find("[name=filter]").send_keys("zEB\n")
    assert tab.names(table) == ["Zebra"]
    assert tab.each(f"{table} tr:not([hidden]) td:last-child") == ["sod"]
    tab.click(f"{table} a", "Zebra")
    assert "Left out sod: it timed out" in tab.find("article:target").text


def test_print_repeats_headings_and_opens_lists(tab, tmp_path):
    (tmp_path / "printed.pdf").write_bytes(b64decode(tab.browser.print_page()))
    pages = pdf_pages(tmp_path / "printed.pdf", "browser")
    with_rows = [page for page in pages if "35.1%" in page]
    assert len(with_rows) > 1 and all("ensemble*" in page for page in with_rows)
    assert "".join(pages).count("set55") == 2  # its row, and the end of the list of those that lack sod
    assert "LaTeX" not in "".join(pages)


def test_on_a_phone_row_names_stay_and_figures_are_whole(tab):
    tab.resize(375)
    assert tab.each("html", "e.scrollWidth") == [375]
    assert max(tab.each("img", "e.getBoundingClientRect().right")) <= 375
    for table in (TABLE, DETECTORS, "#datasets > .table"):
        assert tab.each(f"{table} .scroll", "(e.scrollLeft = 1000, e.scrollLeft)")[0] > 100
        boxes = tab.each(f"{table} tr > :first-child", "e.getBoundingClientRect().toJSON()")
        assert all(box["left"] >= 0 and box["right"] < 200 for box in boxes)
