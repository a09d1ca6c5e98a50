from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import gpuens
from gpuens.analysis import drawing, figures
from gpuens.procedures import descriptions, registry
from tests.analysis.studies import AWKWARD, full, graded, matrices, repeated, sweep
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
    choices = {a["data-choice"]: "hidden" in a for _, a in page.tags if " " in a.get("data-choice", "")}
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


def test_the_heat_map_has_a_scale_on_which_a_failure_stands_out():
    values = np.array([0.26, *np.linspace(0.9, 0.95, 49)])
    colours = figures._colour_scale(values)(values)
    assert (np.diff(colours) > 0).all()
    assert colours[1] - colours[0] > 0.3 < colours[-1] - colours[1]
    figure = figures.heat_map(gpuens.analyse(full()), None)
    assert figure.axes[-1].get_label() == "<colorbar>"


@pytest.mark.parametrize("named", [None, "min:zscore"])
def test_the_diagram_marks_the_procedures_that_the_findings_call_alike(named):
    analysis = gpuens.analyse(
        sweep(graded(12, copy=True), procedures="mean:zscore,mean:minmax,min:zscore,min:minmax,pow2:clip1")
    )
    marked = [line.get_label() for line in figures.critical_difference(analysis, named).axes[0].lines]
    said = gpuens.findings(analysis, named)["How sure"].split("cannot be told apart from ")[1].rstrip(".")
    assert [label for label in marked if not label.startswith("_")] == said.split(", ")


def test_shortened_names_stay_distinct():
    grid = [f"autoencoder:hidden_neuron_list={n}:epoch_num=100:batch_size=32" for n in (16, 32, 64)]
    assert ["=16" in name for name in drawing.short_names(grid)] == [True, False, False]
    names = [*grid, "a\tb", "a\nb", *("w" * 100 + a + "w" * 100 + b + "w" * 100 for a in "xy" for b in "xy")]
    assert len({*drawing.short_names(names)}) == len(names)
    assert max(map(len, drawing.short_names(names))) < 45


def test_every_built_in_procedure_is_described():
    for procedure in [*registry.resolve(), *registry.resolve("aom:*,moa:*,*:rank,exemplar")]:
        combiner, normaliser = descriptions.parts(procedure.name)
        assert combiner == procedure.combiner in descriptions.COMBINERS
        assert normaliser is None or normaliser == procedure.normaliser in descriptions.NORMALISERS
    assert "registered for this study" in descriptions.describe("mine")


def test_the_page_explains_its_terms_and_counts_repeats_once(tmp_path):
    given = repeated([2, 2])
    m = given[0]
    names, notes = ["knn", *m.names[1:]], ["Left out the column 'id': it looks like an id."]
    given[0] = gpuens.ScoreMatrix(m.scores, m.labels, m.reference, names, name=m.name, origin=m.origin, notes=notes)
    page = Page(gpuens.report(sweep(given, procedures="mean:simple,irt,knn:5"), tmp_path / "r.html"))
    for fact in (descriptions.describe("irt"), descriptions.NORMALISERS["simple"], "to a procedure: knn", *notes):
        assert fact in page.text
    assert "on 2 data sets, with 2 repeats each" in page.text
    assert page.all("article", "id") == ["dataset-1", "dataset-2"]
