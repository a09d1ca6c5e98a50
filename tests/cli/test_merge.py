from tests.study.helpers import CHEAP, run, saved


def test_shards_merge_into_the_table_of_one_sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["sweep", saved(tmp_path / "a.npz"), "-p", CHEAP, "--backend", "cpu", "-o"]
    run(*command, "whole.h5")
    for number in (1, 2, 3):
        assert run(*command, f"{number}.h5", "--shard", f"{number}/3").exit_code == 0

    refused = run("merge", "1.h5", "3.h5", "-o", "study.h5")
    assert refused.exit_code == 2 and "Missing shards, of 3: 2." in refused.stderr
    partial = run("merge", "1.h5", "3.h5", "-o", "study.h5", "--allow-partial")
    assert partial.exit_code == 0 and "The study is partial" in partial.stderr
    assert "already exists" in run("merge", "1.h5", "2.h5", "3.h5", "-o", "study.h5").stderr
    assert run("merge", "1.h5", "2.h5", "3.h5", "-o", "study.h5", "--overwrite", "-q").output == ""
    assert run("table", "study.h5").output == run("table", "whole.h5").output
