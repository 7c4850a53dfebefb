"""Which rows are for testing, and which fold each training row is in.

Arrays with a value for each row may be mapped from disk, so they are worked on a chunk at a time.
"""

import math
from collections.abc import Callable, Iterator
from hashlib import blake2s

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdlib.errors import GdlibError
from gdlib.tables.cells import distinct, matches, rewritten

TEST, UNUSED = -1, -2  # other rows hold the number of their fold
# It does not follow `memory`, because it decides which rows are shuffled together.
CHUNK_ROWS = 1 << 21
Allocator = Callable[[int | tuple[int, ...], type], np.ndarray]


def chunks(count: int, width: int = 1) -> Iterator[slice]:
    size = max(CHUNK_ROWS // width, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _test_count(count: int, test_size: float) -> int:
    wanted = int(test_size) if test_size > 1 else math.ceil(round(test_size * count, 9))
    if wanted and count - wanted < 2:
        raise GdlibError(f"test_size {test_size:g} leaves fewer than 2 of {count:,} to train on.")
    return wanted


def _sizes(strata: np.ndarray) -> np.ndarray:
    count = int(strata.max()) + 1
    parts = (strata[span] for span in chunks(len(strata)))
    return sum((np.bincount(own[own >= 0], minlength=count) for own in parts), np.zeros(count, int))


def at_random(
    strata: np.ndarray, test_size: float, folds: int, seed: int, empty: Allocator = np.empty
) -> np.ndarray:
    """A random split that keeps each stratum's share in the test rows and in every fold.

    The rows are lined up by stratum, and within it at random. Evenly spaced places in that line
    are for testing, and the rest go to the folds in turn. Rows of a negative stratum are UNUSED.
    """
    sizes, random = _sizes(strata), np.random.default_rng(seed)
    count, starts = int(sizes.sum()), sizes.cumsum() - sizes
    wanted = _test_count(count, test_size)
    spacing = count / max(wanted, 1)

    def tests_before(places: np.ndarray) -> np.ndarray:
        """Test row k has the place floor((k + 0.5) * spacing)."""
        near = np.clip(np.floor(places / spacing - 0.5), 0, wanted).astype(np.int64)
        for _ in range(2):
            near += (near < wanted) & (np.floor((near + 0.5) * spacing) < places)
        return near

    # A stratum must reach training, or its label would be one that the model never saw.
    rescued = starts[(sizes > 0) & (tests_before(starts + sizes) - tests_before(starts) == sizes)]
    parts, next_place = empty(len(strata), np.int8), starts.copy()
    for span in chunks(len(strata)):
        rows = np.flatnonzero(strata[span] >= 0)
        rows = rows[random.permutation(len(rows))]
        rows = rows[np.argsort(strata[span][rows], kind="stable")]
        here = np.bincount(strata[span][rows], minlength=len(sizes))
        places = np.arange(len(rows)) + (next_place - (here.cumsum() - here)).repeat(here)
        next_place += here
        tests = tests_before(places)
        is_test = (tests_before(places + 1) > tests) & ~np.isin(places, rescued)
        turn = places - tests + rescued.searchsorted(places)
        parts[span] = UNUSED
        parts[span][rows] = np.where(is_test, TEST, turn % folds)
    return parts


def by_group(
    groups: np.ndarray,
    classes: np.ndarray,
    test_size: float,
    folds: int,
    seed: int,
    empty: Allocator = np.empty,
) -> np.ndarray:
    """Whole groups are shared out, stratified by the rarest class that each holds."""
    sizes = _sizes(classes)
    by_rarity = sizes.argsort(kind="stable")
    commonness = by_rarity.argsort().astype(np.int16)
    strata = np.full(groups.max() + 1, len(sizes), np.int16)
    for span in chunks(len(groups)):
        used = classes[span] >= 0
        np.minimum.at(strata, groups[span][used], commonness[classes[span][used]])
    strata = np.r_[by_rarity, UNUSED][strata]
    share = test_size / sizes.sum() if test_size > 1 else test_size
    of_group, parts = at_random(strata, min(share, 0.999), folds, seed), empty(len(groups), np.int8)
    for span in chunks(len(groups)):
        parts[span] = np.where(classes[span] >= 0, of_group[groups[span]], UNUSED)
    return parts


def draws(ids: pa.Array, seed: int) -> np.ndarray:
    """A number from 0 to 1 that depends on each id alone, however a spreadsheet has respelt it."""
    cells = distinct(ids)
    texts = rewritten(pc.utf8_lower(cells.texts), [(r"^0*(\d+)(\.0+)?$", r"\1")])
    salt = seed.to_bytes(4, "little")
    digests = b"".join(
        [
            blake2s(text, digest_size=8, salt=salt).digest()
            for text in texts.cast(pa.binary()).to_pylist()
        ]
    )
    values = (np.frombuffer(digests, "<u8") >> 11) / 2**53
    return np.where(cells.are_missing(()) & ~matches(cells.texts, "na|none"), np.nan, values)[
        cells.index
    ]


def by_draw(
    values: np.ndarray, test_size: float, folds: int, empty: Allocator = np.empty
) -> np.ndarray:
    """The lowest draws are for testing, and later digits give the fold. NaN is UNUSED."""
    cut, parts = test_size, empty(len(values), np.int8)
    if test_size > 1:  # more rows then only lower the cut, so no training row is ever tested on
        ordered = _sorted(values, empty)
        cut = ordered[_test_count(len(ordered), test_size)]
    for span in chunks(len(values)):
        own = values[span]
        fold = np.nan_to_num(own * 2**53).astype(np.int64) % folds
        parts[span] = np.where(np.isnan(own), UNUSED, np.where(own < cut, TEST, fold))
    if parts.max() < 0 or (test_size and not (parts == TEST).any()):
        raise GdlibError(
            "The split by `id` leaves no row to train on, or none to test on: there are too few "
            "different ids. Name a column that differs in every row, or unset `id`."
        )
    return parts


def _sorted(values: np.ndarray, empty: Allocator) -> np.ndarray:
    """Without the NaNs."""
    ordered = empty(len(values), np.float64)
    ordered[:] = values
    ordered.sort()
    return ordered[: ordered.searchsorted(np.nan)]


def by_time(
    times: np.ndarray, test_size: float, folds: int, empty: Allocator = np.empty
) -> np.ndarray:
    """The latest rows are for testing. The rest form up to folds + 1 periods; ties stay together.

    Rows whose time is NaN are UNUSED.
    """
    ordered = _sorted(times, empty)
    wanted = _test_count(len(ordered), test_size)
    first_tested = ordered[-wanted] if wanted else np.inf
    if first_tested == ordered[0] < ordered[-1]:  # the first period is most of the rows
        first_tested = ordered[ordered.searchsorted(first_tested, "right")]
    training = ordered[: ordered.searchsorted(first_tested)]
    if len(training) < 2:
        raise GdlibError("The time column has too few different values to split by.")
    starts = np.unique(training[np.arange(1, folds + 1) * len(training) // (folds + 1)])
    starts = starts[starts > training[0]]
    parts = empty(len(times), np.int8)
    for span in chunks(len(times)):
        own = times[span]
        periods = np.where(own >= first_tested, TEST, starts.searchsorted(own, "right"))
        parts[span] = np.where(np.isnan(own), UNUSED, periods)
    return parts


def fold_tables(is_by_time: bool, folds: int) -> tuple[np.ndarray, np.ndarray]:
    """Which stored folds (rows) each round of cross-validation (columns) trains and scores on."""
    if is_by_time:  # train on the past, score on the next period
        periods, rounds = np.arange(folds + 1)[:, None], np.arange(folds)
        return periods <= rounds, periods == rounds + 1
    test = np.eye(folds, dtype=bool)
    return ~test, test


def fold_problem(
    counts: np.ndarray, labels: list[str] | None, unit_name: str, is_by_time: bool, folds: int
) -> str | None:
    """Why the training rows, counted by fold and class, cannot be cross-validated."""
    train, test = fold_tables(is_by_time, folds)
    counts = counts[: len(train)]
    if not (test.T @ counts.sum(1)).all():
        return f"there are too few {unit_name} for {folds} folds"
    if labels and not (train.T @ counts).all():
        sizes = sorted(zip(counts.sum(0).tolist(), labels, strict=True))[:10]
        listing = ", ".join(f"{label!r}: {count:,}" for count, label in sizes)
        return f"a fold would have to train without one of the classes (training rows: {listing})"
    return None
