import numpy as np
import pandas as pd
import pytest

from gpuens import InputError, ScoreMatrix

LABELS = [0, 1, 0, 1]
GOOD = np.array([0.0, 3, 1, 2])


@pytest.mark.parametrize(
    ("test", "reference", "reason"),
    [
        ([0, np.nan, 1, 2], GOOD, "NaN in 1 of 4 test"),
        (GOOD, [0, 1, -np.inf, 2], "reference score is infinite"),
        ([0, 1e100, 1, 2], GOOD, "1e100"),
        ([5, 5, 5, 5], GOOD, "test scores are equal"),
        (GOOD, 1e13 + GOOD, "reference scores do not vary"),
        ([0, 1e31, 1, 2], GOOD, "z-score"),
    ],
)
def test_unusable_detectors_are_left_out_by_name(test, reference, reason):
    matrix = ScoreMatrix(np.c_[test, GOOD], LABELS, np.c_[reference, GOOD], ["bad", "good"], [1, 2])
    assert matrix.names == ("good",) and reason in matrix.left_out["bad"] and matrix.seconds.tolist() == [2]
    with pytest.raises(InputError, match=f"no usable detector.*{reason}"):
        ScoreMatrix(np.c_[test], LABELS, np.c_[reference])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [1, 1, 1, 1]}, "every label is 1"),
        ({"labels": [0, 1, -1, 1]}, "row 3 is -1"),
        ({"labels": [0, 1]}, "4 rows but labels"),
        ({"scores": GOOD}, "rows × detectors"),
        ({"scores": [["a", "b"]] * 4}, "real numbers"),
        ({"reference": np.c_[GOOD]}, "2 columns but reference has 1"),
        ({"names": ["a", "a"]}, "'a' occurs more than once"),
        ({"names": ["a"]}, "1 names"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=f"pumps: .*{message}"):
        ScoreMatrix(**{"scores": np.c_[GOOD, -GOOD], "labels": LABELS, **change}, name="pumps")


def test_frames_are_matched_by_column_name():
    scores = pd.DataFrame({"a": GOOD, "b": 10 * GOOD})
    matrix = ScoreMatrix(scores, LABELS, scores[["b", "a"]])
    assert matrix.names == ("a", "b")
    np.testing.assert_array_equal(matrix.reference, matrix.scores)


def test_the_callers_arrays_stay_theirs():
    scores = np.c_[GOOD, -GOOD]
    matrix = ScoreMatrix(scores, LABELS)
    digest = matrix.digest()
    scores[0] = 9
    assert matrix.digest() == digest != ScoreMatrix(scores, LABELS).digest()


@pytest.mark.parametrize("columns", [None, ["a"], ["label", "a"]])
def test_the_column_given_as_labels_is_no_detector(columns):
    frame = pd.DataFrame({"label": LABELS, "a": GOOD})
    matrix = ScoreMatrix(frame, frame.label, columns and frame[columns])
    assert (matrix.names, matrix.left_out) == (("a",), {"label": "it holds the labels"})
    np.testing.assert_array_equal(matrix.reference[:, 0], GOOD)
