"""Ensembles by name, such as ``iforest+knn+gmm@mean:zscore``, which mean the same in every pool."""

import difflib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from gpuens.data.names import listing
from gpuens.detectors.catalogue import PRESETS
from gpuens.errors import InputError
from gpuens.procedures.registry import Procedure, resolve

PAPER_PROCEDURE = "max:minmax"

_EXAMPLE = "'gmm+knn@mean:zscore'"


@dataclass(frozen=True)
class NamedEnsemble:
    """Detectors and the procedure that combines them.

    Attributes
    ----------
    label : str
        What tables call it.
    members : tuple of str
        In alphabetical order. The order of a sum can decide a tie, so it must not depend on the pool.
    procedure : Procedure or None
        None for one detector's own scores.
    """

    label: str
    members: tuple[str, ...]
    procedure: Procedure | None

    def within(self, pool: Collection[str]) -> list[str]:
        """Return the members that a pool has. They stand in for the others."""
        return [name for name in self.members if name in pool]


def parse_ensembles(texts: str | Iterable[str], detectors: Sequence[str]) -> list[NamedEnsemble]:
    """Read one ensemble or several, refusing any that is given twice. `detectors` are the names that exist."""
    given = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
    if not given:
        raise InputError(f"Name at least one ensemble or detector, such as {_EXAMPLE}.")
    found: list[NamedEnsemble] = []
    for text in given:
        new = parse_ensemble(text, detectors)
        for old in found:
            if old.label == new.label or (old.members, old.procedure) == (new.members, new.procedure):
                raise InputError(f"{text!r} repeats {old.label!r}. Give each ensemble and each label once.")
        found.append(new)
    return found


def parse_ensemble(text: str, detectors: Sequence[str]) -> NamedEnsemble:
    """Read ``DETECTOR``, ``A+B@PROCEDURE`` or ``paper``, any of which may end in ``as LABEL``.

    Among the members, ``paper`` stands for the paper's twelve and ``all`` for all `detectors`. A detector's own name
    always comes first, even if it holds ``+`` or ``@``.
    """
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"An ensemble is written like {_EXAMPLE}, not {text!r}.")
    recipe = label = text.strip()
    if not _detector(recipe, detectors) and " as " in recipe:
        recipe, _, label = map(str.strip, recipe.rpartition(" as "))
    if name := _detector(recipe, detectors):
        return NamedEnsemble(label, (name,), None)
    if recipe.casefold() == "paper":
        recipe = f"paper@{PAPER_PROCEDURE}"
    if "@" not in recipe:
        _members(text, recipe, detectors)  # a misspelt name is the likelier mistake
        raise InputError(f"The ensemble {text!r} needs a procedure after an @, as in '{recipe}@mean:zscore'.")
    members, _, procedure = recipe.rpartition("@")
    return NamedEnsemble(label, _members(text, members, detectors), _procedure(text, procedure))


def _members(text: str, joined: str, detectors: Sequence[str]) -> tuple[str, ...]:
    words, named, presets = joined.split("+"), list[str](), set[str]()
    while words:
        # The longest run of words that is a detector's name, as in "ocsvm:gamma=1e+3".
        length = next((n for n in range(len(words), 1, -1) if _detector("+".join(words[:n]), detectors)), 1)
        word, words = "+".join(words[:length]).strip(), words[length:]
        name = _detector(word, detectors)
        if name in named:
            raise InputError(f"The ensemble {text!r} names {name} twice.")
        if name:
            named.append(name)
        else:
            presets.update(_preset(text, word, detectors))
    return tuple(sorted(presets.union(named)))


def _detector(word: str, detectors: Sequence[str]) -> str | None:
    """Return the detector of that name, or else the only one that differs from it in case alone."""
    word = word.strip()
    if word in detectors:
        return word
    alike = [name for name in detectors if name.casefold() == word.casefold()]
    return alike[0] if len(alike) == 1 else None


def _preset(text: str, word: str, detectors: Sequence[str]) -> Sequence[str]:
    if word.casefold() == "all":
        return detectors
    if word.casefold() == "paper":
        if not any(_detector(name, detectors) for name in PRESETS["paper"]):
            raise InputError(f"No score matrix has any of the paper's detectors ({listing(PRESETS['paper'])}).")
        return [_detector(name, detectors) or name for name in PRESETS["paper"]]
    if not word:
        raise InputError(f"The ensemble {text!r} lacks a detector's name. Write it like {_EXAMPLE}.")
    close = difflib.get_close_matches(word, [*detectors, "paper"], n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"They have {listing(detectors, 30)}."
    raise InputError(f"The ensemble {text!r} names the detector {word!r}, which no score matrix has. {hint}")


def _procedure(text: str, name: str) -> Procedure:
    try:
        first, *others = resolve(name)
    except InputError as error:
        raise InputError(f"The ensemble {text!r} cannot be used. {error}") from None
    if others:
        raise InputError(f"The ensemble {text!r} must have one procedure, but {name!r} names {1 + len(others)}.")
    return first
