"""Tokens prepared for DTW: sorted by length, split into blocks, and quantized.

Scores count ties, so rounding must not depend on a token's position in a matrix product, on the thread count or on
the device. Frames are therefore quantized to an integer grid of float32 precision, where float64 products and sums
are exact.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from infantsim.lab.scoring.arrays import Frames
from infantsim.units import Doubles

MAX_NORM = 2.0**25
"""Maximum norm of a quantized frame, so that squared distances stay below 2**53."""
BLOCK_FRAMES = 512
"""Approximate frame count of a block of tokens, chosen so that its cost matrix fits in the CPU cache."""
TOKEN_MULTIPLE = 8
"""A block's token count is a multiple of this, so that no SIMD lane is idle."""
FLOAT32_MIN_TOKENS = 64
FLOAT32_MAX_COSINE = 0.95
FLOAT32_MAX_FRACTION = 0.01
"""Maximum fraction of repeated frames, and of frame pairs above `FLOAT32_MAX_COSINE`."""

Integers = NDArray[np.int64]


class Block(NamedTuple):
    """Tokens in ascending order of length, with quantized frames."""

    token_ids: Integers
    token_offsets: Integers
    frame_indices: Integers
    """Row of every frame in `frames`, which stores a run of equal frames once. Slow layers repeat frames."""
    frames: Frames
    squared_norms: Doubles


def normalize_frames(frames: Frames) -> Doubles:
    """Scale frames to unit norm, adding one dimension along which zero frames point."""
    peaks = np.abs(frames).max(axis=1, keepdims=True)
    normalized: Doubles = np.hstack([frames, peaks == 0], dtype=np.float64)
    normalized /= np.where(peaks == 0, 1, peaks)  # Prevents overflow and underflow of the squares.
    normalized /= np.sqrt(np.einsum("ij,ij->i", normalized, normalized))[:, None]
    return normalized


def compute_euclidean_scale(tokens: Sequence[Frames]) -> float:
    """Return the power of two that scales the largest frame norm to at most `MAX_NORM`."""
    largest = max(np.linalg.norm(token.astype(np.float64), axis=1).max(initial=0) for token in tokens)
    return float(MAX_NORM / 2 ** np.ceil(np.log2(largest or 1)))


def split_tokens(lengths: Integers) -> list[Integers]:
    """Return the token ids of every block."""
    order, blocks = np.argsort(lengths, kind="stable"), []
    while len(order):
        ends = np.cumsum(lengths[order[:BLOCK_FRAMES]])
        count, max_count = np.searchsorted(ends, (BLOCK_FRAMES, 2 * BLOCK_FRAMES)).tolist()
        count = max(min(count + -count % TOKEN_MULTIPLE, max_count), 1)
        blocks.append(order[:count])
        order = order[count:]
    return blocks


def make_block(tokens: Sequence[Frames], token_ids: Integers, scale: float | None) -> Block:
    """Multiply frames by `scale`, or normalize them to `MAX_NORM` if it is None, and round them."""
    members = [tokens[i] for i in token_ids.tolist()]
    frames = np.concatenate(members)
    is_new = np.ones(len(frames), bool)
    (frames[1:] != frames[:-1]).any(axis=1, out=is_new[1:])
    distinct = frames if is_new.all() else frames[is_new]
    quantized = distinct.astype(np.float64, order="C") if scale else normalize_frames(distinct)
    quantized *= scale or MAX_NORM
    np.rint(quantized, out=quantized)
    offsets = np.cumsum([0, *map(len, members)], dtype=np.int64)
    indices = np.cumsum(is_new, dtype=np.int64) - 1
    return Block(token_ids, offsets, indices, quantized, np.einsum("ij,ij->i", quantized, quantized))


def is_float32_sufficient(blocks: Sequence[Block]) -> bool:
    """Return whether the tokens are numerous, and float32 products of their normalized frames preserve ranks.

    Such products are wrong by about 1e-7. That would break the ties of discrete units and duplicate tokens, and
    distort the angles of nearly parallel frames. The exact squared norms serve as hashes of the frames.
    """
    if sum(len(block.token_ids) for block in blocks) < FLOAT32_MIN_TOKENS:
        return False
    hashes = [block.squared_norms.astype(np.int64) for block in blocks]
    frame_hashes = np.concatenate(hashes)
    token_hashes = np.concatenate(
        [
            np.add.reduceat(values[block.frame_indices], block.token_offsets[:-1])
            for block, values in zip(blocks, hashes, strict=True)
        ]
    )
    if _count_repeats(token_hashes) or _count_repeats(frame_hashes) > FLOAT32_MAX_FRACTION * len(
        frame_hashes
    ):
        return False
    step = len(token_hashes) // FLOAT32_MIN_TOKENS
    sample = np.concatenate([b.frames[b.frame_indices[b.token_offsets[:-1:step]]] for b in blocks])
    sample = sample[: 2 * FLOAT32_MIN_TOKENS]
    parallel_count = np.count_nonzero(abs(sample @ sample.T) > FLOAT32_MAX_COSINE * MAX_NORM**2) - len(sample)
    return bool(parallel_count <= FLOAT32_MAX_FRACTION * len(sample) ** 2)


def _count_repeats(values: Integers) -> int:
    return int(np.count_nonzero(np.diff(np.sort(values)) == 0))
