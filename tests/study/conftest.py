import pytest

from gpuens.engine.engine import Engine
from gpuens.study import units


class Calls:
    """Records the engine's calls, and makes call number `fail_at` raise `error`."""

    def __init__(self):
        self.made, self.fail_at, self.error = [], None, KeyboardInterrupt

    def stop_after(self, count, error=KeyboardInterrupt):
        self.fail_at, self.error = len(self.made) + count, error

    @property
    def ensembles(self):
        return sum(count for _, count in self.made)


@pytest.fixture
def calls(monkeypatch):
    record, summarise = Calls(), Engine.summarise

    def recorded(engine, problem, procedures, masks, *rest):
        if record.fail_at == len(record.made):
            record.fail_at = None
            raise record.error
        record.made.append((problem.matrix.name, len(masks) * len(procedures)))
        return summarise(engine, problem, procedures, masks, *rest)

    monkeypatch.setattr(Engine, "summarise", recorded)
    return record


@pytest.fixture
def short_units(monkeypatch):
    """Units of one family and at most 16 subsets, whatever the machine's speed."""
    monkeypatch.setattr(units, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(units.Cutter, "_length", lambda cutter, task, left: 16)
