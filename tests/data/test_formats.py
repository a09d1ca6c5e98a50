"""Every format, and every way of saving a text file, gives the same table."""

import errno
import gzip
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import sklearn

from gpuens import InputError, read_table
from gpuens.data import formats
from gpuens.data.chunks import read_chunks
from gpuens.data.formats import delimited
from gpuens.data.formats import text as text_files

X = np.random.default_rng(0).normal(size=(30, 3)) * [1, 1000, 1e-7]
Y = (np.arange(30) % 5 == 0).astype(np.uint8)
FRAME = pd.DataFrame(X, columns=["flow", "heat", "noise"]).assign(label=Y)
CSV = FRAME.to_csv(index=False, lineterminator="\n")
HEAD, BODY = CSV.split("\n", 1)


def hdf5(path, userblock_size=0, **arrays):
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        for name, values in arrays.items():
            file[name] = values


def titled_workbook(path):
    with pd.ExcelWriter(path) as book:
        FRAME.to_excel(book, startrow=2, startcol=1)
        book.sheets["Sheet1"]["A1"] = "Pump readings"


def features_of(*arguments, **options):
    return (chunk.features for chunk in read_chunks(*arguments, **options))


def write(tmp_path, text, name="data.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


WRITERS = {
    "yano.npz": lambda path: np.savez(path, x=X, y=Y, desc=np.array({}, dtype=object)),
    "adbench.npz": lambda path: np.savez_compressed(path, X=X.astype(">f8"), y=Y[:, None]),
    "columns.npz": lambda path: np.savez(path, **FRAME),
    "odds.mat": lambda path: scipy.io.savemat(path, {"X": X, "y": Y[:, None]}),
    "sparse.mat": lambda path: scipy.io.savemat(path, {"X": scipy.sparse.csc_matrix(X), "y": Y}),
    "v73.mat": lambda path: hdf5(path, 512, X=X.T, y=Y[None, :]),
    "plain.h5": lambda path: hdf5(path, X=X, y=np.where(Y, b"Outlier", b"Inlier")),
    "group.hdf5": lambda path: hdf5(path, **{"run/data": X, "run/labels": Y}),
    "records.h5": lambda path: hdf5(path, rows=FRAME.to_records(index=False)),
    "indexed.parquet": lambda path: FRAME.set_axis(np.arange(30)[::-1] ** 2).to_parquet(path),
    "plain.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "titled.xlsx": titled_workbook,
    "tabs.TSV": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "uci.data": lambda path: path.write_text(CSV),
    "uci.data.gz": lambda path: path.write_bytes(gzip.compress(CSV.encode())),
    "savetxt.txt": lambda path: np.savetxt(path, FRAME, header="Pumps\nflow heat noise label"),
    "savetxt.csv": lambda path: np.savetxt(path, FRAME, delimiter=",", header=HEAD),
    "packed.csv.gz": lambda path: path.write_bytes(gzip.compress(CSV.encode())),
}
SAVED = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs and decimal commas": FRAME.to_csv(index=False, sep="\t", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "spaces": CSV.replace(",", " "),
    "aligned columns": "Pumps\n" + FRAME.to_string(index=False, float_format=float.__repr__),
    "aligned, with quotes": FRAME.to_csv(index=False, sep=" ").replace(" ", "   ").replace("flow", '"flow rate"'),
    "appended by savetxt": "# " + CSV.replace(",", " ") + "# " + HEAD.replace(",", " "),
    "repeated header": CSV.replace("\n", f"\n\ufeff{HEAD}\n", 3),
    "a column twice": pd.concat([FRAME, FRAME[["heat", "label"]]], axis=1).to_csv(index=False),
    "byte-order mark and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "blank rows": "\n" + CSV.replace("\n", "\n\n,,,\n  \n"),
    "title": "Pump readings, March\n\n" + CSV,
    "title with as many cells": "Pumps, north, south, final\n" + CSV,
    "comments": "# by pump, hourly\n2024\nClass,pumps\n" + CSV,
    "padded title": "Pump readings,,,\n,,,\n" + CSV,
    "separator hint": "sep=;\n" + CSV.replace(",", ";"),
    "spaces and case": " Flow , HEAT,noise,  Label \n" + BODY.replace(",", ", "),
    "trailing separators": HEAD + "\n" + BODY.replace("\n", ",\n"),
    "pandas index": FRAME.to_csv(),
    "R row names": HEAD + "\n" + FRAME.to_csv(header=False),
    "pandas default names": "0,1,2,label\n" + BODY,
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats_agree(tmp_path, name):
    WRITERS[name](tmp_path / name)
    table = read_table(tmp_path / name)
    assert table.name == name.split(".")[0]
    np.testing.assert_allclose(table.features, X, rtol=1e-15 * name.endswith("xlsx"))  # it keeps 16 digits
    np.testing.assert_array_equal(table.labels, Y)


@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving_text_agree_exactly(tmp_path, way):
    table = read_table(write(tmp_path, SAVED[way]))
    np.testing.assert_array_equal(table.features, X)
    np.testing.assert_array_equal(table.labels, Y)


def test_a_file_without_a_header_keeps_its_first_row(tmp_path):
    np.testing.assert_array_equal(read_table(write(tmp_path, BODY), label="x4").features, X)
    worded = FRAME.assign(label=np.where(Y, "outlier", "inlier"), gap=[np.nan] + [0.5] * 29)
    assert len(read_table(write(tmp_path, "Pumps\n" + worded.to_csv(header=False)), label="x5")) == 30


def test_sparse_first_rows_are_data_not_titles(tmp_path):
    text = "Pumps\na,b,c,d,state\n,,,,ok\n1,2,3,4,worn\n5,6,7,8,ok\n2,3,4,5,ok\n"
    assert len(read_table(write(tmp_path, text), label="state", anomaly_label="worn")) == 4


def test_arff_with_ids_nominals_gaps_and_sparse_rows(tmp_path):
    text = """% comment
        @RELATION 'pumps'
        @ATTRIBUTE 'flow rate' real
        @attribute kind {plain,'with, comma'}
        @ATTRIBUTE 'id' real
        @ATTRIBUTE 'outlier' {'no','yes'}
        @DATA
        1.5,plain,1.0,'yes'
        ?, 'with, comma',2.0,'no'
        {0 4,2 3}
    """
    table = read_table(write(tmp_path, text, "dami.arff"))
    assert list(table.features) == ["flow rate", "kind"]
    np.testing.assert_array_equal(table.features["flow rate"], [1.5, np.nan, 4])
    assert list(table.features["kind"]) == ["plain", "with, comma", "plain"]
    assert list(table.labels) == [1, 0, 0]


def test_choosing_a_sheet_or_group(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        FRAME[:10].to_excel(book, sheet_name="First", index=False)
        FRAME.to_excel(book, sheet_name="Second", index=False)
    assert [len(read_table(tmp_path / "book.xlsx", sheet=sheet)) for sheet in (None, "second")] == [10, 30]
    hdf5(tmp_path / "two.h5", **{"a/X": X[:10], "a/y": Y[:10], "b/X": X, "b/y": Y})
    assert len(read_table(tmp_path / "two.h5", sheet="b")) == 30
    with pytest.raises(InputError, match="groups a, b"):
        read_table(tmp_path / "two.h5")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n" + CSV + "\n  \n1,2,0\n", "row 35: expected 4 cells"),
        ("Title\n" + CSV + "\n  \n1,2..5,3,0\n", r"row 35, column 'heat': '2\.\.5'"),
        (CSV + '1,"1,234",3,0\n', "row 32, column 'heat': '1,234'"),
        (CSV + "1,2,3,\n", "row 32: the label in column 'label' is missing"),
        ("a;b;label\n1,5;1.234;0\n2,5;999;1\n", r"row 2, column 'b': '1\.234' is ambiguous"),
        ("a;b;label\n1.5;999;0\n2.5;1,234;1\n", "row 3, column 'b': '1,234'"),
        ("a,a,label\n" + "1,2,0\n3,4,1\n", "more than one column is called 'a'"),
        (CSV.replace(",", "  ") + "1 2 0\n", "row 32: expected 4 cells separated by spaces"),
        (CSV + "9,9,9,6\n", "\nOnly row 32 has '6'. Remove a row of totals.*anomaly_label='1'"),
        (f"{HEAD}\nl/s,K,dB,-\n{BODY}", "row 2: the label in column 'label' is missing"),
        (HEAD, "holds no rows"),
        ("\n\n", "holds no rows"),
        ("", "is empty"),
    ],
)
def test_bad_text_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        read_table(write(tmp_path, text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("survey_bytes", [128, 1 << 18])
def test_encodings(tmp_path, monkeypatch, encoding, survey_bytes):
    monkeypatch.setattr(text_files, "_SURVEY_BYTES", survey_bytes)
    sites = ["bern"] * 29 + ["zürich €"]  # the first sign of the encoding comes last
    FRAME.assign(site=sites).to_csv(tmp_path / "data.csv", index=False, sep="\t", encoding=encoding)
    features = read_table(tmp_path / "data.csv").features
    assert list(features.pop("site").str.normalize("NFC")) == sites  # older Arrow keeps accents apart
    np.testing.assert_array_equal(features, X)


def test_text_without_a_known_encoding_is_named(tmp_path):
    (tmp_path / "data.csv").write_text(CSV, "utf-16-le")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_table(tmp_path / "data.csv")


def test_options_settle_what_cannot_be_guessed(tmp_path):
    path = write(tmp_path, "1:2:0\n3:4:1\nsize:n:label\n1.234,5:1.012:0\n2,25:986:1\n")
    table = read_table(path, separator=":", decimal=",", skip_rows=2)
    assert table.features.to_dict("index") == {4: {"size": 1234.5, "n": 1012}, 5: {"size": 2.25, "n": 986}}
    assert list(read_table(write(tmp_path, 'a,label\n"1,234.5",0\n"1,012",1\n'), decimal=".").features["a"]) == [
        1234.5,
        1012,
    ]
    pd.DataFrame({"a": [1.234, "1.012,5"], "label": [0, 1]}).to_excel(tmp_path / "book.xlsx", index=False)
    assert list(read_table(tmp_path / "book.xlsx", decimal=",").features["a"]) == [1.234, 1012.5]
    for name, value in (("separator", "::"), ("decimal", ";"), ("skip_rows", -1)):
        with pytest.raises(InputError, match=f"{name}={value!r}"):
            read_table(path, **{name: value})


def test_a_long_cell(tmp_path):
    notes = ["fine"] * 29
    FRAME.assign(note=["long, " * 40_000, *notes]).to_csv(tmp_path / "data.csv", index=False)
    assert list(read_table(tmp_path / "data.csv").features["note"])[1:] == notes


def test_arff_quotes_comments_weights_and_nominal_numbers(tmp_path, caplog):
    lines = [
        "@relation r % about pumps",
        "@attribute who string % a name",
        "@attribute port {1, 2}",
        '@attribute "size 100%" numeric',
        "@attribute class {0,1}",
        "@data % rows",
        """ "Lee, Ann 'Annie'",1,0.5,0 % it's checked""",
        r"'O\'Neil, 5% \"off\"', 2, 1.5, 1, {0.25}",
        "{0 'a, b', 2 2.5, 3 1}, {3}",
        "'tab'\t2\t?\t0",
    ]
    (tmp_path / "data.arff.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    table = read_table(tmp_path / "data.arff.gz")
    assert list(table.features["who"]) == ["lee, ann 'annie'", "o'neil, 5% \"off", "a, b", "tab"]
    assert list(table.features["port"]) == ["1", "2", "1", "2"]
    np.testing.assert_array_equal(table.features["size 100%"], [0.5, 1.5, 2.5, np.nan])
    assert list(table.labels) == [0, 1, 1, 0]
    assert "weights are not used" in caplog.text
    for bad in ("a,1,0", "{9 1}"):
        with pytest.raises(InputError, match="row 11"):
            read_table(write(tmp_path, "\n".join([*lines, bad]), "data.arff"))


def test_the_titanic_file_of_scikit_learn():
    folder = Path(sklearn.__file__).parent / "datasets/tests/data/openml/id_40945"
    if not (files := list(folder.glob("*.arff.gz"))):
        pytest.skip("this scikit-learn has no test data")
    table = read_table(files[0], label="survived")
    assert (len(table), table.labels.sum()) == (1309, 500)
    assert {"age", "sex", "fare"} <= set(table.features) and "name" in table.left_out


def test_the_size_limit_counts_all_arrays_before_reading_one(tmp_path):
    with h5py.File(tmp_path / "columns.h5", "w") as file:
        for column in range(10):
            file.create_dataset(f"c{column}", (200_000_000,), "f8", chunks=(1000,))
    with h5py.File(tmp_path / "records.h5", "w") as file:
        file.create_dataset("rows", (200_000_000,), [("a", "f8"), ("label", "f8")], chunks=(1000,))
    for name in ("columns.h5", "records.h5"):
        with pytest.raises(InputError, match="limit of 250,000,000"):
            read_table(tmp_path / name)


def test_the_last_cell_of_a_worksheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "space.xlsx") as book:
        FRAME.to_excel(book, index=False)
        book.sheets["Sheet1"]["XFD1048576"] = " "
    assert len(read_table(tmp_path / "space.xlsx")) == 30
    with pd.ExcelWriter(tmp_path / "word.xlsx") as book:
        FRAME.to_excel(book, index=False)
        book.sheets["Sheet1"]["XFD20000"] = "x"
    with pytest.raises(InputError, match="limit"):
        read_table(tmp_path / "word.xlsx")


def test_hdf5_on_a_file_system_without_locks(tmp_path, monkeypatch):
    hdf5(tmp_path / "data.h5", X=X, y=Y)
    opening = h5py.File.__init__

    def without_locks(self, name, *arguments, **options):
        if isinstance(name, Path):
            raise OSError(errno.ENOLCK, "No locks available")
        opening(self, name, *arguments, **options)

    monkeypatch.setattr(h5py.File, "__init__", without_locks)
    np.testing.assert_array_equal(read_table(tmp_path / "data.h5").features, X)


@pytest.mark.parametrize("ending", [".npz", ".npy", ".mat", ".h5", ".parquet", ".xlsx", ".arff", ".csv.gz", ".doc"])
def test_damaged_files_are_named(tmp_path, ending):
    with pytest.raises(InputError, match=f"data{ending}"):
        read_table(write(tmp_path, "not what it says\n" * 20, f"data{ending}"))


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "data.npz", X=X.astype(object), y=Y)
    with pytest.raises(InputError, match="X holds pickled"):
        read_table(tmp_path / "data.npz")


@pytest.mark.parametrize("name", ["yano.npz", "odds.mat", "plain.h5", "indexed.parquet", "uci.data.gz", "plain.xlsx"])
def test_size_limit(tmp_path, monkeypatch, name):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(formats, "MOST_CELLS", 50)
    with pytest.raises(InputError, match="limit of 50 values"):
        read_table(tmp_path / name)


def test_blocks_do_not_change_values_categories_or_row_numbers(tmp_path, monkeypatch):
    frame = FRAME.assign(code=["07"] * 10 + ["7", "A"] * 10)
    path = write(tmp_path, frame.to_csv(index=False).replace("\n", "\n \n"))
    whole = read_table(path, categorical="code").features
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    pd.testing.assert_frame_equal(read_table(path, categorical="code").features, whole)
    assert list(whole.index) == list(range(3, 62, 2))
    assert set(whole["code"]) == {"7", "a"}
    chunks = list(features_of(path, list(whole), ["code"]))
    assert len(chunks) > 5
    pd.testing.assert_frame_equal(pd.concat(chunks), whole)


def test_chunks_match_columns_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "CHUNK_CELLS", 40)
    FRAME[["noise", "label", "flow"]].rename(columns=str.upper).to_parquet(tmp_path / "new.parquet")
    chunks = list(features_of(tmp_path / "new.parquet", ["flow", "noise"]))
    assert len(chunks) == 3
    np.testing.assert_array_equal(pd.concat(chunks), X[:, [0, 2]])
    np.testing.assert_array_equal(pd.concat(features_of(X, ["flow", "heat", "noise"])), X)
    with pytest.raises(InputError, match="no column 'heat', 'age'"):
        list(read_chunks(tmp_path / "new.parquet", ["flow", "heat", "age"]))


@pytest.mark.parametrize("block_bytes", [64, 1 << 20])
def test_thousands_points_among_whole_numbers(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block_bytes)
    text = "rpm;n;label\n" + "1.354;1.012;0\n2.046;1.064;1\n2.046;1.012;1\n" * 5 + "2.976;986;0\n"
    with pytest.raises(InputError, match=r"row 2, column 'n': '1\.012' seems to have a thousands separator"):
        read_table(write(tmp_path, text))
    for decimal in (text.replace("1.064", "0.064"), text.replace("1.354", "1.35"), text.replace(";", ",")):
        assert list(read_table(write(tmp_path, decimal)).features["n"].iloc[[0, -1]]) == [1.012, 986]


@pytest.mark.parametrize("block_bytes", [128, 1 << 20])
def test_empty_rows_keep_their_place_among_rows_to_predict(tmp_path, monkeypatch, caplog, block_bytes):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block_bytes)
    frame = FRAME[["flow"]].round(3).assign(site="north\nside").reindex([-1, 0, -1, *range(1, 20), *[-1] * 70, 20, -1])
    frame.to_parquet(tmp_path / "new.parquet")
    frame.to_excel(tmp_path / "new.xlsx", index=False)
    text = "Pumps\n" + frame.to_csv(index=False, lineterminator="\n")
    write(tmp_path, text + "\n", "new.csv")

    def read(name):
        return pd.concat(features_of(tmp_path / name, ["flow", "site"], ["site"]), ignore_index=True)

    expected = read("new.parquet")
    assert len(expected) == len(frame)
    for name in ("new.csv", "new.xlsx"):
        pd.testing.assert_frame_equal(read(name), expected)
    assert "blank line at row 97." in caplog.text
    write(tmp_path, text.replace('"\n,\n', '"\n\n,\n  \n', 1), "new.csv")
    pd.testing.assert_frame_equal(read("new.csv"), expected)
    assert "blank line at row 5" in caplog.text
