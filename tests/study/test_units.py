from itertools import pairwise

import numpy as np
import pytest

from gpuens.engine import cost
from gpuens.engine.problem import Problem
from gpuens.engine.subsets import choose_subsets
from gpuens.procedures.registry import resolve
from gpuens.study import spans
from gpuens.study.comparing import differences
from gpuens.study.units import MOST_VALUES, Cutter, Task, make_tasks
from tests.study.helpers import matrix, sweep


def positions(intervals):
    return {position for start, stop in intervals for position in range(start, stop)}


def test_spans_behave_as_sets():
    rng = np.random.default_rng(0)
    for _ in range(300):
        a, b = ([(int(s), int(s + n)) for s, n in rng.integers(1, [40, 8], (rng.integers(6), 2))] for _ in "ab")
        joined, left = spans.union(a), spans.without(spans.union(a), spans.union(b))
        assert positions(joined) == positions(a) and spans.size(joined) == len(positions(a))
        assert positions(left) == positions(a) - positions(b)
        assert all(first[1] < second[0] for found in (joined, left) for first, second in pairwise(found))


def task(procedures, width=20, rows=40, **choice):
    subsets = choose_subsets(width, **choice)
    seconds = len(subsets) * 1e-5
    return Task("a", Problem(matrix(width, rows)), subsets, tuple(resolve(procedures)), ((0, len(subsets)),), seconds)


def linear(problem, procedures, subsets, consecutive):
    return subsets * 1e-5


@pytest.mark.parametrize("slowdown", [0.01, 1, 30])
def test_units_tile_the_work_and_follow_the_real_pace(slowdown):
    cutter, lengths, position = Cutter(linear, 1.0, False, 1), [], 0
    for unit in cutter.units(task("mean:*", width=26)):
        assert unit.start == position
        position, length = unit.stop, unit.stop - unit.start
        lengths.append(length)
        cutter.observe(unit, length * 1e-5 * slowdown)
    assert position == 2**26 - 1
    assert 0.5 <= lengths[-1] * 1e-5 * slowdown <= 1
    assert lengths[-1].bit_count() == 1


def test_shared_units_shrink_towards_the_end():
    work = task("mean:*", width=24)
    seconds = [unit.work for unit in Cutter(linear, 4.0, False, 1, 4, work.seconds).units(work)]
    assert seconds[0] > 2 and max(seconds[-8:]) <= 0.3


def test_a_python_function_starts_with_a_short_unit():
    first = next(Cutter(linear, 1.0, False, 1).units(task("exemplar")))
    assert first.stop <= 100


def test_units_hold_a_bounded_number_of_values():
    kept = Cutter(linear, 1e9, True, 1).units(task("mean:*", width=26))
    sampled = Cutter(linear, 1e9, False, 1).units(task("mean:*", width=40, sample=10**8))
    assert max(unit.stop - unit.start for unit in kept) * 5 <= MOST_VALUES
    assert max(unit.stop - unit.start for unit in sampled) <= MOST_VALUES


def test_a_fixed_cost_is_cut_by_procedure_and_paid_once():
    def fixed(problem, procedures, subsets, consecutive):
        return len(procedures) * (3 + subsets * 1e-8)

    units = list(Cutter(fixed, 4.0, False, 1).units(task("max:*,min:*")._replace(seconds=30.1)))
    assert [(len(unit.task.procedures), unit.start, unit.stop) for unit in units] == [(1, 0, 2**20 - 1)] * 10
    assert sum(unit.work for unit in units) == pytest.approx(30.1)


def test_a_card_takes_all_built_in_procedures_at_once_and_the_cpu_if_they_are_quick():
    scores, procedures = matrix(5), resolve(["*", "exemplar"])
    dataset = sweep(scores)["scores"].blank()

    def groups(on_card, pace=1000):
        tasks = make_tasks(
            dataset, Problem(scores), procedures, on_card, lambda *work: pace * cost.seconds("cpu", *work)
        )
        return sorted(len(task.procedures) for task in tasks)

    assert groups(on_card=True) == groups(on_card=False, pace=1) == [1, 50]
    assert groups(on_card=False) == [1, 1, 1, 3, 5, 5, 10, 25]


@pytest.mark.parametrize("options", [{}, {"sample": 300, "seed": 4}, {"max_size": 6}, {"metric": "ap"}])
def test_results_do_not_depend_on_the_cuts(options, request):
    whole = sweep(matrix(10), **options)
    request.getfixturevalue("short_units")
    assert not differences(sweep(matrix(10), jobs=2, **options), whole)
