"""Launches the knn kernels: kernels/knn.cu or, on cards whose float64 is slow, a route that is float32 first.

There, consecutive masks share most of their work (knn_packets.cu), and others take knn_float.cu. Both queue the rows
that are in doubt, to be redone in float64.
"""

from collections.abc import Callable

import numpy as np

from gpuens.engine.cuda.counting import count_stored
from gpuens.engine.cuda.device import Array
from gpuens.engine.cuda.resident import Job
from gpuens.engine.cuda.source import Kernel
from gpuens.procedures.kd_order import kd_order
from gpuens.procedures.registry import NEIGHBOURS

_RANKS = len(NEIGHBOURS)
_FEW = 100
_SLOTS = (4, 7, 10, 14, 17, 20, 28, 40, 54)  # distances per lane
_STREAMING_SLOTS = 16
_STREAMING_ROOM = 32 * (_STREAMING_SLOTS + 1)  # distances of shared memory per warp
_WARPS = 4
_RUN = 32
_LARGEST_FLOAT = 1e18
_REDOING_BLOCKS_PER_PROCESSOR = 8

_PACKET, _OCTET, _QUAD, _BINS = 32, 8, 4, 48  # as in the kernels
_PACKET_WARPS = range(4, 17)
_PACKETS_PER_WARP = 16
_MOST_SIFTED_ROWS = 1 << 15  # a row in doubt is compared with all anomalies
_FILTER_BYTES_PER_ANOMALY = 8  # with fewer, too many rows seem to be in doubt

_Launch = Callable[[slice, Array], None]  # from some of a job's masks to their scores


def run(job: Job) -> None:
    rows, known = job.problem.rows, job.problem.reference_rows
    slots = next((slots for slots in _SLOTS if 32 * slots >= known), None)
    if job.device.slow_float64 and slots and _packets_pay(job, slots):
        launch, extra_bytes = _in_packets(job, slots), 4 * _RANKS + 5
    elif job.device.slow_float64 and known > _FEW:
        launch, extra_bytes = _float32_first(job, slots), 4
    else:
        launch, extra_bytes = _in_float64(job, slots), 0
    for part in job.batches((8 * _RANKS + extra_bytes) * rows, _PACKET):
        scores = job.device.empty((_RANKS, part.stop - part.start, rows), np.float64)
        launch(part, scores)
        for output, procedure in enumerate(job.procedures):
            count_stored(job, scores[NEIGHBOURS.index(procedure.neighbour)], part, output)
        del scores


def _padded(table: np.ndarray, multiple: int, filler: float = np.nan) -> np.ndarray:
    return np.pad(table, ((0, 0), (0, -table.shape[1] % multiple)), constant_values=filler)


def _blocks(rows: int, subsets: int, run: int, threads: int) -> int:
    """Return the blocks that give `threads` to each test row and run of subsets."""
    return -(-rows * -(-subsets // run) * threads // (32 * _WARPS))


def _reference(job: Job, multiple: int) -> Array:
    statistics, filler = job.problem.statistics, np.inf if job.problem.reference_rows <= _FEW else np.nan
    return job.resident.array(f"reference {multiple}", lambda: _padded(statistics.reference_zscores, multiple, filler))


def _redo(job: Job, values: Array, masks: Array, scores: Array, *queue: Array) -> None:
    """Score the rows in a queue in float64."""
    device, rows, known = job.device, job.problem.rows, job.problem.reference_rows
    reference, skipped = _reference(job, 8 if known <= _FEW else 128), not job.problem.matrix.has_reference
    if known <= _FEW:
        kernel, room, threads = Kernel("knn.cu", "knn_redo_few"), 0, 1
        arguments: tuple = known, reference.shape[1], skipped, masks, len(masks), 1
    else:
        kernel, room, threads = Kernel("knn_float.cu", "knn_redo"), _STREAMING_ROOM, 32
        arguments = reference.shape[1], skipped, masks, len(masks)
    blocks = min(_blocks(rows, len(masks), 1, threads), _REDOING_BLOCKS_PER_PROCESSOR * device.processors)
    shape = blocks, 32 * _WARPS, 8 * room * _WARPS
    device.launch(kernel.given(SLOTS=_SLOTS[0]), *shape, values, rows, reference, *arguments, scores, *queue)


def _empty_queue(job: Job, subsets: int) -> tuple[Array, Array]:
    return job.device.zeros(1, np.int32), job.device.empty(subsets * job.problem.rows, np.int32)


def _in_float64(job: Job, slots: int | None) -> _Launch:
    problem, rows, known = job.problem, job.problem.rows, job.problem.reference_rows
    # The kernel, the multiple it pads the reference to, its shared doubles per warp, and its threads per row and run.
    if known <= _FEW:
        name, multiple, room, threads, run = "few", 8, 0, 1, 1
    elif slots:
        name, multiple, room, threads, run = "in_registers", 32 * slots, 32, 32, _RUN
    else:
        name, multiple, room, threads, run = "streaming", 128, _STREAMING_ROOM, 32, 1
    kernel, reference = (
        Kernel("knn.cu", f"knn_{name}").given(SLOTS=slots or _STREAMING_SLOTS),
        _reference(job, multiple),
    )
    values, skipped = job.resident.normalised(job.procedures[0]), not problem.matrix.has_reference

    def launch(part: slice, scores: Array) -> None:
        masks = job.masks[part]
        arguments = values, rows, reference, known, reference.shape[1], skipped, masks, len(masks), run, scores
        job.device.launch(kernel, _blocks(rows, len(masks), run, threads), 32 * _WARPS, 8 * room * _WARPS, *arguments)

    return launch


def _float32_first(job: Job, slots: int | None) -> _Launch:
    device, problem, rows, known = job.device, job.problem, job.problem.rows, job.problem.reference_rows
    statistics, skipped = problem.statistics, not problem.matrix.has_reference
    name, multiple, room, run = (
        ("in_registers", 32 * slots, 40, _RUN) if slots else ("streaming", 128, _STREAMING_ROOM + 8, 1)
    )

    def rounded(zscores: np.ndarray) -> np.ndarray:
        centred = zscores - np.median(statistics.reference_zscores, axis=1, keepdims=True)
        return centred.clip(-_LARGEST_FLOAT, _LARGEST_FLOAT).astype(np.float32)

    def kernel(name: str) -> Kernel:
        return Kernel("knn_float.cu", name).given(SLOTS=slots or _SLOTS[0])

    array = job.resident.array
    rough = array("rough scores", lambda: rounded(statistics.normaliser("zscore")(problem.columns)))
    rough_reference = array("rough reference", lambda: _padded(rounded(statistics.reference_zscores), multiple))
    values, reference = job.resident.normalised(job.procedures[0]), _reference(job, 128)

    def launch(part: slice, scores: Array) -> None:
        masks = job.masks[part]
        subsets, queue = (masks, len(masks)), _empty_queue(job, len(masks))
        tables = rough, rows, rough_reference, known, rough_reference.shape[1], skipped
        shape = _blocks(rows, len(masks), run, 32), 32 * _WARPS, 4 * room * _WARPS
        device.launch(kernel(f"find_{name}"), *shape, *tables, *subsets, run, scores, *queue)
        device.for_each(
            kernel("knn_measure"), scores.size, values, rows, reference, reference.shape[1], *subsets, scores
        )
        _redo(job, values, masks, scores, *queue)

    return launch


def _packet_shape(job: Job, slots: int) -> tuple[int, int]:
    """Return the warps of a block of `knn_packets`, and its shared memory: a `Tables`, and a `Room` for each."""
    quads, cells = 32 * slots // _QUAD, _BINS if job.problem.reference_rows > _FEW else 1
    tables, room = 12 * 16 * (quads + 1) + 2 * 16 * quads + 304, 16 * (quads + 1) + 2 * (quads + 8) + 128 * cells
    warps = min((job.device.most_shared - tables) // room, _PACKET_WARPS[-1])
    return warps, tables + warps * room


def _packets_pay(job: Job, slots: int) -> bool:
    rows, anomalies = job.problem.rows, job.problem.anomalies
    has_packets = job.first_mask is not None and len(job.masks) >= _PACKET and 100 * _PACKET * rows <= job.memory
    filters_fit = 0.75 * _OCTET * _FILTER_BYTES_PER_ANOMALY * anomalies <= job.device.most_shared
    return has_packets and _packet_shape(job, slots)[0] in _PACKET_WARPS and filters_fit and rows <= _MOST_SIFTED_ROWS


def _in_packets(job: Job, slots: int) -> _Launch:
    device, problem, rows, known = job.device, job.problem, job.problem.rows, job.problem.reference_rows
    zscores, (warps, shared) = problem.statistics.reference_zscores, _packet_shape(job, slots)
    kernel = Kernel("knn_packets.cu", "knn_packets").given(
        SLOTS=slots, SELECTS=known > _FEW, SKIPPED=not problem.matrix.has_reference
    )

    def arranged() -> np.ndarray:
        order = kd_order(np.ascontiguousarray(zscores.T), _QUAD) if known > _FEW else slice(None)
        return _padded(zscores[:, order], 32 * slots)

    values, reference = job.resident.normalised(job.procedures[0]), job.resident.array("arranged reference", arranged)
    blocks, run = device.processors * min(device.most_shared // shared, 3), warps * _PACKETS_PER_WARP
    scratch = device.empty((blocks, problem.width, 32 * slots), np.float32)
    words = min(_FILTER_BYTES_PER_ANOMALY * problem.anomalies, device.most_shared // _OCTET) // 4
    threads = min(-(-rows // 128) * 32, 1024)

    def launch(part: slice, scores: Array) -> None:
        assert job.first_mask is not None
        masks, first = job.masks[part], job.first_mask + part.start
        lead, queue = first % _PACKET, _empty_queue(job, len(masks))
        packets = -(-(lead + len(masks)) // _PACKET)
        rough = device.empty((packets * _PACKET // _OCTET, _RANKS, rows, _OCTET), np.float32)
        tasks = first // _PACKET, packets, run, device.zeros(1, np.int32)
        tables = values, problem.width, rows, reference, known
        device.launch(kernel, blocks, 32 * warps, shared, *tables, *tasks, scratch, rough)
        device.launch(
            Kernel("knn_sift.cu", "knn_sift"),
            (len(rough), _RANKS),
            threads,
            4 * _OCTET * words,
            *(rough, rows, problem.anomalies, problem.metric == "ap", first, lead, len(masks), words, scores),
            *(device.zeros(-(-len(masks) * rows // 32), np.uint32), *queue),
        )
        _redo(job, values, masks, scores, *queue)

    return launch
