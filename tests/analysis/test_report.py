from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import gpuens
from gpuens.analysis import figures
from tests.analysis.studies import AWKWARD, full, matrices, sweep
from tests.matrices import make_matrix


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted, attribute):
        return [attributes.get(attribute) for tag, attributes in self.tags if tag == wanted]


def test_the_page_is_whole_and_self_contained(tmp_path):
    narrow, m = make_matrix(width=2), matrices()[0]
    broken = gpuens.ScoreMatrix(np.c_[m.scores, np.ones(37)], m.labels, names=[*m.names, "flat"], name="broken")
    (tmp_path / "damaged.npz").write_text("no arrays")
    study = sweep([*matrices(), narrow, broken, tmp_path / "damaged.npz"], min_size=None)
    page = Page(gpuens.report(study, tmp_path / "r.html", weighting="subset"))
    assert page.all("figure", "id") == list(figures.FIGURES)
    assert all(source.startswith("data:") for source in page.all("img", "src"))
    assert {href[1:] for href in page.all("a", "href")} <= {attributes.get("id") for _, attributes in page.tags}
    assert (page.all("script", "src"), page.all("link", "href")) == ([None], [])
    choices = {a["data-choice"]: "hidden" in a for _, a in page.tags if "data-choice" in a}
    assert choices == {"members dataset": True, "members subset": False, "pool dataset": True, "pool subset": True}
    for baseline, weighting in map(str.split, choices):
        assert all(f"{value:+z.4f}" in page.text for value in study.table(baseline, weighting)["dauc_best"])
    for fact in (
        "fewer than 5 usable",
        "not in the score matrix",
        broken.left_out["flat"],
        "damaged.npz",
        study["set3"].digest,
    ):
        assert fact in page.text


@pytest.mark.filterwarnings("error")
def test_users_names_stay_text(tmp_path):
    m = make_matrix(width=6)
    matrix = gpuens.ScoreMatrix(m.scores, m.labels, m.reference, AWKWARD, name="</title><img src=x>")
    page = Page(gpuens.report(sweep(matrix, procedures="mean:zscore"), tmp_path / "r.html"))
    assert len(page.all("script", "src")) == 1
    assert all(name in page.text for name in [matrix.name, *matrix.names])
    drawn = ElementTree.fromstring(b64decode(page.all("img", "src")[1].split(",")[1]))
    assert {AWKWARD[0], AWKWARD[1], AWKWARD[4]} <= {element.text for element in drawn.iter()}


def test_figures_that_the_subsets_cannot_support_give_way_to_the_reason(tmp_path):
    page = Page(gpuens.report(sweep(make_matrix(width=9), sample=5, metric="ap"), tmp_path / "r.html"))
    assert page.all("figure", "id") == ["heat-map"]
    assert "sample of 5 subsets" in page.text
    assert "Shapley values need every subset" in page.text
    assert "AUC" not in page.text


def test_figures_show_the_analysis_numbers():
    analysis, name = gpuens.analyse(full()), "max:minmax"
    axes = figures.contributions(analysis, name).axes[0]
    drawn = {
        label.get_text()[0]: bar.get_width() for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)
    }
    assert drawn == pytest.approx(analysis.contributions(name)["contribution"].to_dict())

    def cell(axes, row, column):
        rows, columns = ([t.get_text() for t in labels] for labels in (axes.get_yticklabels(), axes.get_xticklabels()))
        return axes.collections[0].get_array()[rows.index(row), columns.index(column)]

    assert cell(figures.heat_map(analysis, name).axes[0], "max", "minmax") == analysis.table().loc[name, "auc"]
    axes = figures.interactions(analysis, name).axes[0]
    assert cell(axes, "a", "c") == cell(axes, "c", "a") == analysis.interactions(name).loc[("a", "c"), "interaction"]
