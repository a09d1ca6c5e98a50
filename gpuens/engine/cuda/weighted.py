"""affinity, greedy and irt: one kernel learns the weights, and the counting kernel applies them."""

import numpy as np

from gpuens.engine.cuda.counting import count
from gpuens.engine.cuda.device import Array
from gpuens.engine.cuda.resident import Job
from gpuens.engine.cuda.source import Kernel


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
    for part in job.batches(8 * width):
        masks = job.masks[part]
        weights = device.empty((len(masks), width), np.float64)
        if name == "affinity":
            _affinity(job, inputs[0], masks, weights)
        else:
            kernel = Kernel(f"{name}.cu", f"{name}_weights").given(CAPACITY=24 if width <= 24 else 64)
            device.for_each(kernel, len(masks), *inputs, width, masks, len(masks), weights)
        count(job, Kernel("weighted.cu", "count_weighted"), (values, weights, width), part)
        del weights


def _affinity(job: Job, similarity: Array, masks: Array, weights: Array) -> None:
    device, width = job.device, job.problem.width
    doubles = 3 * width * (width | 1)
    blocks = max(1, min(len(masks), 256 * device.processors, job.memory // (32 * doubles)))
    shared, scratch = device.workspace(doubles, blocks)
    kernel = Kernel("affinity.cu", "affinity_weights").given(SPILLS=scratch is not None)
    device.launch(kernel, blocks, 32, shared, similarity, width, masks, len(masks), scratch, weights)
