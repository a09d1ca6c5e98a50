from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from gpuens import InputError
from gpuens.data.grouping import Member, group


def made(name, table, protocol="paper", digest=None):
    return Member(name, name, SimpleNamespace(source=table, table_digest=digest or table, protocol=protocol))


MEMBERS = [made("a-0", "a"), made("007", "007"), made("a-1", "a"), made("a-2", "a"), Member("old/C", "C", None)]
VARIANTS = {"a": "x", "007": "x", "old/C": "y"}


def test_repeats_are_averaged_first_and_then_the_data_sets_of_a_source():
    grouping = group(MEMBERS, VARIANTS)
    values = pd.Series([1.0, 10, 2, 6, 100], pd.Index(grouping.datasets, name="dataset"), name="v")
    assert grouping.by_dataset(values).to_dict() == {"a": 3, "007": 10, "old/C": 100}
    assert grouping.by_source(values).to_dict() == {"x": 6.5, "y": 100}
    assert np.average(values, weights=grouping.weights()) == pytest.approx(53.25)
    assert grouping.weights([3, 7, 6, 9, 2]).tolist() == [2, 7, 2, 2, 2]
    assert grouping.spread(values).loc["a"].tolist() == pytest.approx([3, np.std([1, 2, 6], ddof=1), 1, 6, 3])


def test_only_the_same_table_and_protocol_make_repeats():
    members = [made(f"{n}", "t", protocol, digest) for n, (protocol, digest) in enumerate(["p1", "p1", "q1", "q1"])]
    members += [made("4", "t", "p", "2"), made("5", "t", "p", "2"), Member("6", "t", None), Member("7", "t", None)]
    grouping = group(members)
    assert list(grouping.datasets.values()) == ["t", "t", "t (q)", "t (q)", "t (p)", "t (p)", "6", "7"]
    assert grouping.source_names == ["t", "t (p)", "6", "7"]  # one table is one source, under any protocol


@pytest.mark.parametrize(
    "text",
    [
        "dataset,source\na,x\n007,x\nC,y\n",
        "\ufeffSource;Data set;Comment\r\nx;a;\r\nx;007;one, two\r\n\r\ny;c.npz;\r\n;;\r\n",
        'collection\tdataset\tsource\n1\t a \tx\n2\ta\tx\n1\t"007"\tx\n1\told/C\ty\n1\tunused\tz\n1\tunused\tzz\n',
    ],
)
def test_a_sources_file_is_read_as_people_save_it(text, tmp_path):
    (tmp_path / "s.csv").write_bytes(text.encode())
    assert group(MEMBERS, tmp_path / "s.csv").sources == VARIANTS


def test_a_workbook_may_number_its_sources(tmp_path, caplog):
    pd.DataFrame({"dataset": ["a", "C"], "source": [1, 1]}).to_excel(tmp_path / "s.xlsx", index=False)
    assert group(MEMBERS, tmp_path / "s.xlsx").sources == {"a": "1", "007": "007", "old/C": "1"}
    assert "its own source: 007" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,family\na,x\n", "needs the columns 'dataset' and 'source'"),
        ("dataset,source\na,x\na,y\n", "'a' more than one source: x, y"),
        ("dataset,source\nq,x\n", "names none of the data sets"),
    ],
)
def test_a_sources_file_that_cannot_be_meant_is_refused(text, cause, tmp_path):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        group(MEMBERS, tmp_path / "s.csv")
