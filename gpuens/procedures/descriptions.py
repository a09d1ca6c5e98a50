"""What each built-in combiner and normaliser does, in plain words, for readers of a report."""

COMBINERS = {
    "max": "the highest of the members' scores",
    "mean": "the mean of the members' scores",
    "median": "the middle one of the members' scores",
    "min": "the lowest of the members' scores",
    "pow2": "the mean of the squares of the members' scores, so that scores far from zero count more",
    "pow3": "the mean of the cubes of the sizes of the members' scores",
    "pow4": "the mean of the fourth powers of the members' scores",
    "threshold": "the mean of the members' z-scores, after raising each to at least the number after the colon",
    "knn": "the distance from the members' z-scores to those of the k-th nearest reference row; k follows the colon",
    "iforest": "how easily an isolation forest, grown on the reference rows' z-scores, sets the row apart",
    "gaussian": "how far the members' z-scores lie from a normal distribution fitted to the reference rows",
    "affinity": "the mean over clusters of similar members, so that members that agree count once",
    "greedy": "the mean of some members, chosen one by one to agree with the rows that any member ranks highest",
    "irt": "a weighted mean from item response theory, which trusts the members that agree with the others",
    "aom": "the average of the highest scores in random groups of members",
    "moa": "the highest of the average scores in random groups of members",
    "exemplar": "the distance from the members' z-scores to those of the nearest typical reference row",
}
NORMALISERS = {
    "minmax": "scaled so that the reference rows run from 0 to 1",
    "zscore": "counted in standard deviations from the reference rows' mean (z-scores)",
    "simple": "divided by the size of the reference rows' mean",
    "clip1": "turned into z-scores, and limited to between −1 and 1",
    "clip2": "turned into z-scores, and limited to between −2 and 2",
    "rank": "replaced by the share of reference rows that score lower",
}


def parts(procedure: str) -> tuple[str, str | None]:
    """Return the combiner and the normaliser that a procedure's name holds. Some fix their own normaliser."""
    combiner, _, argument = procedure.partition(":")
    return combiner, argument if argument[:1].isalpha() else None


def describe_combiner(name: str) -> str:
    return f"A row's score is {COMBINERS.get(name, 'computed by a function that was registered for this study')}."


def describe_normaliser(name: str) -> str:
    how = NORMALISERS.get(name, "transformed by a function that was registered for this study")
    return f"Each member's scores are first {how}."


def describe(procedure: str) -> str:
    """Say in a sentence or two what a procedure does. It need not be registered in this process."""
    combiner, normaliser = parts(procedure)
    if normaliser is None:
        return describe_combiner(combiner)
    return f"{describe_normaliser(normaliser)} {describe_combiner(combiner)}"
