"""The sum family: mean, pow and threshold."""

import threading
from collections.abc import Sequence

import numpy as np

from gpuens.engine.cpu.rows import Rows, Score
from gpuens.engine.jit import ONE, inline, jit, lowest_bit
from gpuens.procedures.registry import Procedure


class SubsetSums(threading.local):
    """Adds up the rows of `terms` that masks select, from tables of partial sums that each thread fills on demand."""

    def __init__(self, terms: np.ndarray, group_bits: int) -> None:
        self._terms, self._bits = terms, group_bits
        groups = -(-len(terms) // group_bits)
        self._table = np.empty((groups << group_bits if group_bits > 1 else 0, terms.shape[1]), terms.dtype)
        self._filled = np.zeros(len(self._table), np.bool_)

    def __call__(self, masks: np.ndarray, out: np.ndarray) -> None:
        _subset_sums(self._terms, self._bits, self._table, self._filled, masks, out)


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    (procedure,) = procedures
    terms = np.maximum(rows.statistics.normalise(procedure, rows.columns), procedure.floor)
    if procedure.power > 1:
        square = terms * terms
        terms = square if procedure.power == 2 else square * (np.abs(terms) if procedure.power == 3 else square)
    sums = SubsetSums(terms, rows.group_bits)
    return lambda masks, out: sums(masks, out[0])


@jit
def _subset_sums(
    terms: np.ndarray, bits: int, table: np.ndarray, filled: np.ndarray, masks: np.ndarray, out: np.ndarray
) -> None:
    """Sum within each group of `bits` detectors, rising, then across the groups, falling."""
    rows = terms.shape[1]
    lowest_group = (ONE << np.uint64(bits)) - ONE
    upper, upper_mask = np.zeros(rows, terms.dtype), np.uint64(0)
    for subset, mask in enumerate(masks):
        if mask & ~lowest_group != upper_mask:  # consecutive masks share all but their lowest group
            upper_mask = mask & ~lowest_group
            upper[:] = 0
            for group in range((len(terms) - 1) // bits, 0, -1):
                members = (mask >> np.uint64(group * bits)) & lowest_group
                if members:
                    _add(upper, _partial_sum(terms, bits, table, filled, group, members))
        total = out[subset]
        if mask & lowest_group:
            part = _partial_sum(terms, bits, table, filled, 0, mask & lowest_group)
            for row in range(rows):
                total[row] = upper[row] + part[row]
        else:
            for row in range(rows):
                total[row] = upper[row]


@inline
def _partial_sum(
    terms: np.ndarray, bits: int, table: np.ndarray, filled: np.ndarray, group: int, members: np.uint64
) -> np.ndarray:
    if not members & (members - ONE):
        return terms[group * bits + lowest_bit(members)]
    entry = (group << bits) + np.int64(members)
    if not filled[entry]:
        filled[entry] = True
        table[entry] = 0
        while members:
            _add(table[entry], terms[group * bits + lowest_bit(members)])
            members &= members - ONE
    return table[entry]


@inline
def _add(total: np.ndarray, part: np.ndarray) -> None:
    for row in range(len(total)):
        total[row] += part[row]
