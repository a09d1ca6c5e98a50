"""affinity, greedy and irt: one kernel learns the weights, and the counting kernel applies them."""

import numpy as np

from gpuens.engine.cuda.counting import count
from gpuens.engine.cuda.device import Array
from gpuens.engine.cuda.resident import Job
from gpuens.engine.cuda.source import Kernel
from gpuens.engine.problem import MOST_DETECTORS

_MOST_IN_REGISTERS = 24  # as in the kernels
_BLOCKS_PER_PROCESSOR = 192


def run(job: Job) -> None:
    (procedure,) = job.procedures
    device, width, name = job.device, job.problem.width, procedure.combiner
    values = job.resident.normalised(procedure)
    inputs = [
        job.resident.array(f"{name} {i}", value.copy) if isinstance(value, np.ndarray) else value
        for i, value in enumerate(job.problem.statistics.weight_inputs(procedure))
    ]
    if name == "greedy":
        inputs.append(len(inputs[0]))
    kernel = Kernel(f"{name}.cu", f"{name}_weights").given(CAPACITY=_capacity(job))
    for part in job.batches(8 * width):
        masks = job.masks[part]
        weights = device.empty((len(masks), width), np.float64)
        arguments = *inputs, width, masks, len(masks)
        if name == "affinity":
            _affinity(job, kernel, inputs[0], masks, weights)
        elif name == "irt":
            device.launch(kernel, -(-len(masks) // 32), 32, 8 * _capacity(job) ** 2, *arguments, weights)
        else:
            device.for_each(kernel, len(masks), *arguments, weights)
        count(job, Kernel("weighted.cu", "count_weighted"), (values, weights, width), part)
        del weights


def _capacity(job: Job) -> int:
    return _MOST_IN_REGISTERS if job.problem.width <= _MOST_IN_REGISTERS else MOST_DETECTORS


def _affinity(job: Job, kernel: Kernel, similarity: Array, masks: Array, weights: Array) -> None:
    device, threads = job.device, max(32, _capacity(job))
    doubles = 2 * _capacity(job) * (threads + 1)
    run = -(-len(masks) // max(1, min(_BLOCKS_PER_PROCESSOR * device.processors, job.memory // (32 * doubles))))
    blocks = -(-len(masks) // run)
    shared, scratch = device.workspace(doubles, blocks)
    arguments = similarity, job.problem.width, masks, len(masks), run, scratch, weights
    device.launch(kernel.given(SPILLS=scratch is not None), blocks, threads, shared, *arguments)
