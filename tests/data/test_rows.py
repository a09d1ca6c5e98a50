"""Every row of a file is read, skipped as blank or as a title, or refused by its number."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from gpuens import InputError, read_table
from gpuens.data.chunks import read_chunks
from gpuens.data.formats import delimited

NOTES = [
    "fine",
    "",
    "worn, a little",
    'a 5" pipe',
    "two\nlines",
    "one, two, three, four\r\nfive, six, seven, 8 more",
    "a;b",
]
STRAYS = ['"as above', '"', '"a, b', '""x"', 'half"', '"x"y"']


def random_file(random, path, strays):
    """Write rows with any quoting and line ends. Return their sizes, and the row numbers of the stray quotes."""
    count, separator, place = random.choice([20, 260]), random.choice(list(",;\t")), random.integers(4)
    ends = ["\n", "\r\n", "\r"] if random.random() < 0.3 else [random.choice(["\n", "\r\n", "\r"])]
    sizes = random.random(count).round(6)
    broken = set(random.choice(count, strays).tolist())

    def written(cell):
        needs_quotes = re.search(f'[{separator}\r\n]|^"', cell)
        return '"' + cell.replace('"', '""') + '"' if needs_quotes or random.random() < 0.1 else cell

    def line(cells, note):
        cells = [written(str(cell)) for cell in cells]
        return separator.join([*cells[:place], note, *cells[place:]]) + random.choice(ends)

    lines, stray_rows = [line(["size", "site", "label"], "note")], []
    for row, size in enumerate(sizes):
        if random.random() < 0.05:
            lines.append(separator * 3 + ends[0])
        note = random.choice(STRAYS) if row in broken else written(random.choice(NOTES))
        lines.append(line([size, "north", int(row % 4 == 0)], note))
        stray_rows += [len(lines)] * (row in broken)
    path.write_bytes("".join(lines).encode())
    return sizes, stray_rows


@pytest.mark.parametrize("block_bytes", [512, 1 << 20])
@pytest.mark.parametrize("strays", [0, 1, 2])
def test_no_row_is_lost_unnoticed(tmp_path, monkeypatch, block_bytes, strays):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block_bytes)
    for seed in range(15):
        sizes, stray_rows = random_file(np.random.default_rng([seed, strays]), tmp_path / "data.csv", strays)
        try:
            found = read_table(tmp_path / "data.csv", ignore="note").features["size"]
        except InputError as error:
            assert int(re.search(r"row (\d+)", str(error))[1]) in stray_rows, seed
        else:
            assert list(found) == list(sizes), seed


def test_a_stray_quote_in_a_single_column(tmp_path):
    (tmp_path / "new.csv").write_text('site\nnorth\n"south\neast\nwest\n')
    with pytest.raises(InputError, match="row 3: a quote"):
        list(read_chunks(tmp_path / "new.csv", ["site"], ["site"]))


def test_a_chunk_has_a_row_for_each_row_and_marks_bad_cells(tmp_path):
    (tmp_path / "new.csv").write_text("ID,flow,site\n007,1.5,North\n,,\n1.50,broken,\n9,-Infinity,south\n,,\n,,\n")
    (chunk,) = read_chunks(tmp_path / "new.csv", ["site", "flow"], ["site"], carry=["id", "when"])
    np.testing.assert_array_equal(chunk.features["flow"], [1.5, np.nan, np.nan, -np.inf, np.nan, np.nan])
    assert list(chunk.features["site"]) == ["north", "", "", "south", "", ""]
    assert np.argwhere(chunk.unreadable).tolist() == [[2, 1]]
    assert chunk.carried.to_dict("list") == {"id": ["007", "", "1.50", "9", "", ""]}
    with pytest.raises(InputError, match="row 4, column 'flow': 'broken'"):
        list(read_chunks(tmp_path / "new.csv", ["flow"], strict=True))


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        (",\n1,2\n,\n", ["x1", "x2"], [np.nan, 1, np.nan]),
        ("flow\n1\n\n2\n\n", ["flow"], [1, np.nan, 2, np.nan]),
        ("flow,heat\n,\n,\n", ["flow"], [np.nan, np.nan]),
    ],
)
def test_empty_rows_at_the_edges(tmp_path, text, columns, expected):
    (tmp_path / "new.csv").write_text(text)
    features = pd.concat(chunk.features for chunk in read_chunks(tmp_path / "new.csv", columns))
    np.testing.assert_array_equal(features[columns[0]], expected)


def test_reading_text_imports_nothing_heavy(tmp_path):
    (tmp_path / "new.csv").write_text("flow,label\n1,0\n2,1\n")
    code = "import sys, gpuens.data.chunks; gpuens.read_table(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path / "new.csv"], text=True).split()
    assert not {"sklearn", "scipy", "h5py", "openpyxl", "bs4", "polars"}.intersection(modules)
