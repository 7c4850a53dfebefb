"""SGD epochs as CUDA graphs. A small batch takes a GPU less time than launching its kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

STEPS_PER_GRAPH = 32
Work = Callable[..., None]
Epoch = Callable[[Tensor, int], float]


def record_graph(work: Work) -> Work:
    """`work` runs on its first call. Later calls replay its kernels on new inputs of that shape."""
    graph = torch.cuda.CUDAGraph()
    static_inputs: list[Tensor] = []

    def replay_graph(*inputs: Tensor) -> None:
        if static_inputs:
            for static_input, new_input in zip(static_inputs, inputs, strict=True):
                static_input.copy_(new_input)
            graph.replay()
            return
        static_inputs.extend(tensor.clone() for tensor in inputs)
        with torch.cuda.device_of(inputs[0]):
            main, side = torch.cuda.current_stream(), torch.cuda.Stream()
            side.wait_stream(main)
            with torch.cuda.stream(side):  # cuBLAS cannot initialise itself during a capture
                work(*static_inputs)
            main.wait_stream(side)
            # A capture executes nothing. "thread_local" lets other threads use the GPU meanwhile.
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                work(*static_inputs)

    return replay_graph


def build_graph_epoch(
    take_step: Callable[[Tensor], Tensor], w: Tensor, total: Tensor, batch_size: int, eager: Epoch
) -> Epoch:
    """Return the epoch `eager`, with every STEPS_PER_GRAPH full batches replayed as one graph."""
    objective = w.new_zeros(())

    @record_graph
    def take_steps(batches: Tensor, is_averaged: Tensor) -> None:
        for batch, factor in zip(batches, is_averaged, strict=True):
            objective.add_(take_step(batch))
            total.addcmul_(w, factor)

    def run_epoch(order: Tensor, first_averaged: int) -> float:
        step_count = len(order) // (batch_size * STEPS_PER_GRAPH) * STEPS_PER_GRAPH
        batches = order[: step_count * batch_size].view(-1, STEPS_PER_GRAPH, batch_size)
        remainder = order[step_count * batch_size :]
        is_averaged = (torch.arange(step_count, device=order.device) >= first_averaged).double()
        objective.zero_()
        for inputs in zip(batches, is_averaged.view(-1, STEPS_PER_GRAPH), strict=True):
            take_steps(*inputs)
        if len(remainder):
            return eager(remainder, first_averaged - step_count) + float(objective)
        return float(objective)

    return run_epoch
