"""Evaluate every ensemble of a pool of anomaly detectors, on a GPU or a CPU.

Public names are imported on first use, so ``import gpuens`` is quick and needs no GPU.
"""

from importlib import import_module
from typing import Any

from gpuens.version import __version__

_HOMES = {
    "GpuensError": "errors",
    "InputError": "errors",
    "ScoreMatrix": "data.matrix",
    "PROCEDURES": "procedures.registry",
    "register_combiner": "procedures.registry",
    "register_normaliser": "procedures.registry",
    "evaluate": "engine.engine",
    "sweep": "study.sweeping",
    "merge": "study.merging",
    "load_study": "study.store",
    "Study": "study.study",
    "analyse": "analysis.answers",
    "findings": "analysis.findings",
    "report": "analysis.report",
    "compare": "analysis.comparison",
    "format_table": "analysis.tables",
    "Scorer": "detectors.scoring",
    "fetch": "data.yano",
    "read_split": "detectors.scoring",
    "score": "detectors.scoring",
    "score_to_folder": "detectors.batch",
    "load_scores": "data.scores",
    "read_table": "data.table",
    "save_scores": "data.scores",
    "RotationForestClassifier": "supervised.estimators",
    "StackClassifier": "supervised.estimators",
    "StackModel": "supervised.model",
    "evaluate_stack": "supervised.evaluation",
    "Ensemble": "models.ensemble",
    "combine": "combining.score_arrays",
    "fit_combiner": "combining.score_arrays",
    "register_detector": "detectors.catalogue",
    "detect": "detection.detecting",
    "load_model": "models.loading",
    "predict": "models.prediction",
    "recommend": "selection.recommending",
    "select": "selection.selecting",
}

__all__ = ["__version__"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuens' has no attribute {name!r}")
    return getattr(import_module(f"gpuens.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
