"""Everything a solver asks of the rows is a sum: over blocks in float64, then over ranks.

Coefficients are (B, k, q) throughout. No penalty appears here.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gdlib.core import fast
from gdlib.core.data import fused
from gdlib.core.data.block import Block, mirror
from gdlib.core.data.design import Design
from gdlib.core.data.rows import Rows
from gdlib.core.losses.base import Loss
from gdlib.core.losses.squared import Squared

_SORTED_ROWS = 1 << 21  # sorting takes 20 bytes a row, which must not grow with the table
_GPU_SORTED_ROWS = 1 << 25
_GPU_TARGET_CELLS = 1 << 24


def scores(block: Block, coefficients: Tensor) -> Tensor:
    """X @ W as (n, B, k)."""
    product = block @ coefficients.flatten(0, 1).T.to(block.dense.dtype)
    return product.unflatten(1, coefficients.shape[:2])


def training_scores(
    block: Block, coefficients: Tensor, loss: Loss, weights: Tensor | None
) -> Tensor:
    """`scores`; but where a held-out row's could overflow, and so spoil a sum, it is 0."""
    z = scores(block, coefficients)
    return z * (weights > 0)[..., None] if loss.is_exponential and weights is not None else z


def loss_and_gradient(rows: Rows, loss: Loss, coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """The summed loss (B,) and its gradient Xᵀ (dloss/dz), (B, k, q)."""
    found = None
    if rows.design.grids is not None:
        pass  # the fused loops read columns, and grids have none stored
    elif rows.design.compiled:
        found = fast.cpu.loss_sums(rows.table, loss, coefficients)
    elif rows.design.uses_triton:
        found = fused.compute_loss_and_gradient(
            rows, loss, coefficients, _blockwise_loss_and_gradient
        )
    value, gradient = found or _blockwise_loss_and_gradient(rows, loss, coefficients)
    if rows.ranks.count == 1:
        return value, gradient
    both = rows.ranks.total(torch.cat([value, gradient.flatten()]))
    return both[: len(value)], both[len(value) :].view_as(gradient)


def _blockwise_loss_and_gradient(
    rows: Rows, loss: Loss, coefficients: Tensor
) -> tuple[Tensor, Tensor]:
    value, gradient = coefficients.new_zeros(len(coefficients)), torch.zeros_like(coefficients)
    for span, block in fused.iter_blocks(
        rows.design, row_cells=rows.problems * loss.outputs, for_products=True
    ):
        y, weights = rows.y[span, None], rows.weights_of(span)
        z = training_scores(block, coefficients, loss, weights)
        values, slopes = loss.of_rows(z, y), loss.derivative(z, y)
        if weights is not None:
            values, slopes = values * weights, slopes * weights[..., None]
        value += values.sum(0)
        block.add_transposed_times(gradient.flatten(0, 1).T, slopes.flatten(1))
    return value, gradient


def target_mean(rows: Rows, loss: Loss) -> Tensor:
    """The weighted mean of `loss.expected(y)`, (B, k)."""
    total = rows.y.new_zeros(rows.problems, loss.outputs)
    block_rows = max(_GPU_TARGET_CELLS // total.numel(), 1) if rows.y.is_cuda else 1 << 16
    for start in range(0, len(rows.y), block_rows):
        span = slice(start, start + block_rows)
        expected, weights = loss.expected(rows.y[span]), rows.weights_of(span)
        total += expected.sum(0) if weights is None else weights.T @ expected
    return rows.ranks.total(total) / rows.total_weight[:, None]


def curvatures(
    rows: Rows,
    loss: Loss,
    coefficients: Tensor,
    dtype: torch.dtype,
    by_class: bool,
    for_gram: bool = False,
) -> Iterator[tuple[Block, Tensor | None]]:
    """Each block with the D of its Xᵀ D X, (n, B) or `by_class` (n, B k); None for the identity.

    `for_gram` says that the caller only calls `add_gram`, so X need not be materialized.
    """
    iter_blocks = fused.iter_blocks if for_gram else Design.blocks
    for span, block in iter_blocks(rows.design, dtype, rows.problems * loss.outputs):
        weights = rows.weights_of(span)
        if loss.is_quadratic:
            yield block, weights
        else:
            z, y = training_scores(block, coefficients, loss, weights), rows.y[span, None]
            found = loss.own_curvatures(z, y) if by_class else loss.curvature(z, y)[..., :1]
            yield block, (found if weights is None else found * weights[..., None]).flatten(1)


def hessian_diagonal(rows: Rows, loss: Loss, coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """The diagonal of Xᵀ D X, and Xᵀ D 1 (the intercept's row of it); both (B, classes or 1, q)."""
    classes = loss.outputs if loss.is_coupled else 1
    both = coefficients.new_zeros(2, rows.design.width, rows.problems * classes)
    for block, curvature in curvatures(rows, loss, coefficients, torch.float64, by_class=True):
        if curvature is None:
            curvature = both.new_ones(len(block.dense), 1)
        block.add_transposed_times(both[0], curvature, power=2)
        block.add_transposed_times(both[1], curvature)
    diagonal, first_row = rows.ranks.total(both).mT.unflatten(1, (-1, classes)).contiguous()
    return diagonal, first_row


def hessian(
    rows: Rows,
    loss: Loss,
    coefficients: Tensor,
    dtype: torch.dtype = torch.float64,
    by_class: bool = False,
) -> Tensor:
    """Xᵀ D X, (B, q, q), which all k scores share; or `by_class`, each one's own, (B k, q, q)."""
    count, q = rows.problems * (loss.outputs if by_class else 1), rows.design.width
    total = coefficients.new_zeros(count, q, q)
    for block, curvature in curvatures(rows, loss, coefficients, dtype, by_class, for_gram=True):
        block.add_gram(total, curvature)
    return mirror(rows.ranks.total(total))


def coupled_hessian(
    rows: Rows, loss: Loss, coefficients: Tensor, dtype: torch.dtype = torch.float64
) -> Tensor:
    """The Hessian over all k scores, (B, kq, kq): block (a, b) is Xᵀ D_ab X."""
    problems, k, q = coefficients.shape
    a, b = torch.tril_indices(k, k, device=coefficients.device)
    total = coefficients.new_zeros(problems * len(a), q, q)
    # A row's k x k coupling is held three times over while it is made.
    for span, block in fused.iter_blocks(rows.design, dtype, 3 * problems * k * k):
        coupling = loss.coupling(scores(block, coefficients), rows.y[span, None])
        # Moving all scores together is free, and no gradient points that way. Giving that
        # direction some curvature makes the matrix invertible and changes no step.
        coupling += coupling.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None] / k
        curvature, weights = coupling[..., a, b], rows.weights_of(span)
        if weights is not None:
            curvature = curvature * weights[..., None]
        block.add_gram(total, curvature.flatten(1))
    total = rows.ranks.total(total).unflatten(0, (problems, len(a)))
    full = total.new_empty(problems, k, q, k, q)
    by_pair = full.transpose(2, 3)
    for last, lower in enumerate(total.split(list(range(1, k + 1)), 1)):
        by_pair[:, last, : last + 1] = by_pair[:, : last + 1, last] = mirror(lower)
    return full.view(problems, k * q, k * q)


def triangular_factor(rows: Rows) -> Tensor:
    """R of the weighted X = QR, (B, q, q). Unlike XᵀX, it does not square the condition number."""
    origin = rows.y.new_zeros(rows.problems, 1, rows.design.width)
    return hessian_root(rows, Squared(), origin, coupled=False)


def hessian_root(rows: Rows, loss: Loss, coefficients: Tensor, coupled: bool) -> Tensor:
    """The triangular R whose Rᵀ R is `hessian`, or `coupled_hessian`, by QR of the rows."""
    problems, k, q = coefficients.shape
    side = k * q if coupled else q
    factor = rows.y.new_zeros(problems, side, side)
    for span, block in rows.design.blocks(row_cells=side * side // q):
        y, weights = rows.y[span, None], rows.weights_of(span)
        z = training_scores(block, coefficients, loss, weights)
        roots = loss.coupling_root(z, y) if coupled else loss.curvature(z, y)[..., :1, None].sqrt()
        if coupled:  # as in `coupled_hessian`
            shift = roots.square().sum((-2, -1), keepdim=True).sqrt() / k
            roots = torch.cat([roots, shift.expand(-1, -1, 1, k)], -2)
        if weights is not None:
            roots = roots * weights.sqrt()[..., None, None]
        tall = torch.einsum("nbmk,nq->bnmkq", roots, block.densified()).reshape(problems, -1, side)
        factor = torch.linalg.qr(torch.cat([factor, tall], 1), mode="r").R
    if rows.ranks.count > 1:
        factor = torch.linalg.qr(torch.cat(list(rows.ranks.gathered(factor)), 1), mode="r").R
    return factor


def rows_that_move(rows: Rows, change: Tensor, limit: float) -> tuple[float, Tensor]:
    """The most that `change` moves any score, and this rank's rows that it moves past `limit`."""
    largest, are_far = change.new_zeros(1), torch.empty_like(rows.y[:, 0], dtype=torch.bool)
    for span, block in fused.iter_blocks(
        rows.design, row_cells=change[..., 0].numel(), for_products=True
    ):
        moves = scores(block, change).abs_().amax((1, 2))
        largest, are_far[span] = largest.maximum(moves.max()), moves > limit
    return rows.ranks.largest(largest), are_far.nonzero()[:, 0]


def margin_range(rows: Rows, loss: Loss, directions: Tensor) -> tuple[Tensor, Tensor]:
    """For `directions` (L, B, k, q), the least and greatest of the training rows' margins, (L, B).

    Each is relative to the size of the terms that sum to it, so no column's scale matters.
    """
    flat = directions.flatten(0, 1)
    ends = directions.new_zeros(2, len(flat))
    for span, block in rows.design.blocks(row_cells=flat[..., 0].numel()):
        sizes = scores(block.magnitudes(), flat.abs()).amax(-1, keepdim=True)
        margins = loss.margins(scores(block, flat), rows.y[span, None]) / (sizes + 1e-300)
        if (weights := rows.weights_of(span)) is not None:
            margins *= (weights > 0).repeat(1, len(directions))[..., None]
        ends = torch.maximum(ends, torch.stack([-margins.amin((0, 2)), margins.amax((0, 2))]))
    below, above = rows.ranks.gathered(ends).amax(0).unflatten(1, directions.shape[:2])
    return -below, above


def _cells(rows: Rows) -> Iterator[tuple[int, Tensor | None]]:
    """Each cell of the folds with its rows, a run of the table at a time; or all rows as one."""
    if rows.folds is None:
        yield 0, None
        return
    sorted_rows = _GPU_SORTED_ROWS if rows.design.uses_triton else _SORTED_ROWS
    for start in range(0, len(rows.y), sorted_rows):
        cells = rows.folds.cell[start : start + sorted_rows]
        counts = cells.bincount(minlength=len(rows.folds.train)).tolist()
        yield from enumerate((start + cells.argsort(stable=True)).split(counts))


def moments(rows: Rows) -> tuple[Tensor, Tensor]:
    """Each problem's XᵀX (B, q, q) and Xᵀy (B, k, q). A row is read once for all its problems."""
    q, k, plain = rows.design.width, rows.y.shape[1], rows.without_folds()
    shares = rows.y.new_ones(1, 1) if rows.folds is None else rows.folds.train
    total = rows.y.new_zeros(rows.problems, q + k, q)
    for cell, members in _cells(rows):
        own = torch.zeros_like(total[:1])
        for span, block in fused.iter_blocks(rows.design, only=members):
            weights, y = plain.weights_of(span), rows.y[span]
            block.add_gram(own[:, :q], weights)
            block.add_transposed_times(own[0, q:].T, y if weights is None else y * weights)
        total.addcmul_(shares[cell, :, None, None], own)
    total = rows.ranks.total(total)
    return mirror(total[:, :q]), total[:, q:]


def held_out_scores(rows: Rows, path: Tensor) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
    """For `path` (L, B, k, q): a problem, and z (n, L, k), y and weights of some test rows."""
    assert rows.folds is not None
    by_problem, tests = path.transpose(0, 1), rows.folds.test.tolist()
    if path.shape[2] > 1 or rows.design.sparse is not None:  # else each block would copy it
        by_problem = by_problem.contiguous()
    for cell, members in _cells(rows):
        problems = [(problem, times) for problem, times in enumerate(tests[cell]) if times]
        for span, block in fused.iter_blocks(
            rows.design, row_cells=len(path) * path.shape[2], only=members
        ):
            y = rows.y[span, None]
            weights = torch.ones_like(y[:, 0, 0]) if rows.weights is None else rows.weights[span]
            for problem, times in problems:
                yield problem, scores(block, by_problem[problem]), y, times * weights


def held_out_means(rows: Rows, path: Tensor, measure: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The mean of `measure(z, y)` (n, L, ...) on each problem's test rows, (L, B, ...)."""
    no_rows = measure(path.new_zeros(0, *path[:, 0].shape[:2]), rows.y[:0, None])
    totals = path.new_zeros(rows.problems, *no_rows.shape[1:])
    counts = path.new_zeros(rows.problems)
    for problem, z, y, weights in held_out_scores(rows, path):
        totals[problem] += torch.tensordot(weights, measure(z, y), 1)
        counts[problem] += weights.sum()
    means = rows.ranks.total(totals).movedim(0, -1) / rows.ranks.total(counts)
    return means.movedim(-1, 1)
