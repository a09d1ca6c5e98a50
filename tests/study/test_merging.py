import numpy as np
import pytest

import gpuens
from gpuens.engine.engine import Engine
from gpuens.study.comparing import differences
from tests.study.helpers import matrix, sweep

MATRICES = [matrix(9, name="a"), matrix(8, 200, name="b"), matrix(3, name="c")]


def shards(folder, count, matrices=MATRICES, **options):
    paths = [folder / f"part{number}of{count}.h5" for number in range(1, count + 1)]
    for number, path in enumerate(paths, 1):
        sweep(matrices[:: 1 if number % 2 else -1], path, shard=(number, count), **options)
    return paths


@pytest.mark.parametrize(
    ("count", "options"), [(1, {}), (3, {"keep_auc": True}), (4, {"sample": 50}), (5, {"min_size": 1, "max_size": 1})]
)
def test_merged_shards_equal_one_sweep(count, options, tmp_path):
    merged = gpuens.merge(shards(tmp_path, count, **options)[::-1], tmp_path / "study.h5")
    assert merged.complete and merged.shard is None
    assert not differences(merged, sweep(MATRICES, **options))


def test_shards_are_balanced_by_cost_and_alike_on_any_machine(monkeypatch):
    matrices = [matrix(9, 2000, name="long"), matrix(11, 20, name="wide")]
    parts = [sweep(matrices, procedures="mean:zscore", shard=(number, 4)) for number in range(1, 5)]
    assert np.ptp([part["long"].evaluated for part in parts]) <= 0.1 * 511 / 4
    monkeypatch.setattr(Engine, "seconds", lambda *work: 0.01)
    again = sweep(matrices, procedures="mean:zscore", shard="2/4", jobs=2)
    assert [dataset.done for dataset in again.datasets] == [dataset.done for dataset in parts[1].datasets]


def test_missing_and_unfinished_shards_are_named(tmp_path, calls):
    paths, output = shards(tmp_path, 6), tmp_path / "study.h5"
    paths[1].unlink()
    calls.stop_after(1)
    with pytest.raises(KeyboardInterrupt):
        sweep(MATRICES, paths[1], shard="2/6")
    with pytest.raises(gpuens.InputError, match=r"Missing shards, of 6: 1,4-6\. Unfinished shards: .*part2of6"):
        gpuens.merge(paths[1:3], output)
    assert not output.exists()

    assert "partial" in gpuens.merge(paths[1:3], output, allow_partial=True).caveats()[0]
    assert not differences(sweep(MATRICES, output), sweep(MATRICES))
    sweep(MATRICES, paths[1], shard="2/6")
    assert not differences(gpuens.merge(paths, output, overwrite=True), sweep(MATRICES))


def test_a_shard_resumes_only_with_the_same_data_sets(tmp_path):
    with pytest.raises(gpuens.InputError, match="c came or went"):
        sweep(MATRICES[:2], shards(tmp_path, 2)[0], shard="1/2")


@pytest.mark.parametrize(
    ("matrices", "options", "message"),
    [
        (MATRICES, {"shard": "1/2"}, "overlap: both are shard 1/2"),
        (MATRICES, {"shard": "2/3"}, "one of 3 shards and the other is one of 2"),
        (MATRICES, {}, "not a shard"),
        (MATRICES, {"shard": "2/2", "seed": 1}, "--seed is 1, not 0"),
        (MATRICES[:2], {"shard": "2/2"}, "inputs differ in c"),
        ([matrix(9, name="a", seed=1), *MATRICES[1:]], {"shard": "2/2"}, "inputs differ in a"),
    ],
)
def test_shards_that_do_not_match_are_refused(matrices, options, message, tmp_path):
    sweep(MATRICES, tmp_path / "first.h5", shard="1/2")
    sweep(matrices, tmp_path / "second.h5", **options)
    with pytest.raises(gpuens.InputError, match=message):
        gpuens.merge([tmp_path / "first.h5", tmp_path / "second.h5"], tmp_path / "study.h5", allow_partial=True)


@pytest.mark.parametrize("options", [{}, {"keep_auc": True}])
def test_studies_of_different_procedures_are_joined(options, tmp_path):
    (tmp_path / "more").mkdir()
    whole, unfinished, output = (tmp_path / f"{name}.h5" for name in ("whole", "unfinished", "study"))
    sweep(MATRICES, whole, **options)
    more = shards(tmp_path / "more", 2, procedures="min:clip1,mean:zscore", **options)
    expected = sweep(MATRICES, procedures="mean:zscore,max:clip1,min:clip1", **options)
    assert not differences(gpuens.merge([*more, whole], output), expected)
    with pytest.raises(gpuens.InputError, match=r"Missing shards with the procedures of .*part1of2.h5, of 2: 2"):
        gpuens.merge([whole, more[0]], output, overwrite=True)
    sweep(MATRICES[0], unfinished, procedures="min:clip1", **options)
    with pytest.raises(gpuens.InputError, match="leave gaps: min:clip1 on b, c"):
        gpuens.merge([whole, unfinished], output, overwrite=True)


def test_a_procedure_added_to_one_shard_costs_the_others_nothing(tmp_path):
    paths = shards(tmp_path, 2)
    sweep(MATRICES, paths[0], shard="1/2", procedures="min:clip1")
    merged = gpuens.merge(paths, tmp_path / "study.h5", allow_partial=True)
    assert merged.missing().startswith("min:clip1 on")
    sweep(MATRICES, paths[1], shard="2/2", procedures="min:clip1")
    merged = gpuens.merge(paths, tmp_path / "study.h5", overwrite=True)
    assert not differences(merged, sweep(MATRICES, procedures=merged.procedures))


def test_studies_of_different_data_sets_are_joined(tmp_path):
    a, b, other, output = (tmp_path / f"{name}.h5" for name in ("a", "b", "other", "study"))
    sweep(MATRICES[0], a)
    sweep(MATRICES[1:], b, procedures="max:clip1,mean:zscore")
    merged = gpuens.merge([a, b], output)
    assert not differences(merged, sweep(MATRICES))
    assert np.allclose(merged.table(), sweep(MATRICES).table(), rtol=1e-12, atol=0)

    for second, message in [
        (MATRICES[0], "511 subsets of a would count twice"),
        (matrix(9, name="a", seed=1), "different matrices named a"),
        ([matrix(9, name="a", seed=1), MATRICES[0]], "different matrices named a"),
    ]:
        sweep(second, other, overwrite=True)
        with pytest.raises(gpuens.InputError, match=message):
            gpuens.merge([a, other], output, overwrite=True)
    with pytest.raises(gpuens.InputError, match="already exists"):
        gpuens.merge([a, b], output)
    with pytest.raises(gpuens.InputError, match="which this run uses"):
        gpuens.merge([a, b], a, overwrite=True)
