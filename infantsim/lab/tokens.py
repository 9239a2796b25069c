"""Extraction of a learner's frames for tokens (phones, words) of played clips, and detection of collapse."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np

from infantsim.contracts import Learner, Observation, ProbeError
from infantsim.lab import answers
from infantsim.lab.scoring.arrays import Frames, group_indices
from infantsim.lab.scoring.frame_blocks import normalize_frames
from infantsim.lab.stimuli.playing import LazySequence, Token, get_frame_slice
from infantsim.units import Floats

Pooling = Literal["none", "mean", "middle"]

_POOLING_FUNCTIONS: dict[Pooling, Callable[[Floats], Floats]] = {
    "none": lambda frames: frames,
    "mean": lambda frames: frames.mean(axis=0, keepdims=True),
    "middle": lambda frames: frames[len(frames) // 2, None],
}


def extract_token_frames(
    learner: Learner, played: Sequence[Observation], tokens: Sequence[Token], pooling: Pooling = "none"
) -> dict[str, list[Floats]]:
    """Return, by layer, a (frames, dimensions) array per token. With `pooling`, every array has one row.

    The learner receives complete clips, and tokens are sliced from its output. Clips without tokens are skipped.
    """
    clips = sorted(group_indices(token.clip for token in tokens).items())
    slices = [get_frame_slice(token.start, token.end, learner.frame_rate_hz) for token in tokens]

    def slice_tokens(index: int, frames: Floats) -> Floats:
        clip, members = clips[index]
        if any(slices[i].stop > len(frames) for i in members):
            raise ProbeError(f"represent returned {len(frames)} frames, too few for an item in clip {clip}.")
        return np.concatenate([_POOLING_FUNCTIONS[pooling](frames[slices[i]]) for i in members])

    selected = LazySequence(len(clips), lambda index: played[clips[index][0]])
    layers = {}
    for layer, arrays in answers.represent(learner, selected, slice_tokens).items():
        by_token = {}
        for (_, members), frames in zip(clips, arrays, strict=True):
            offset = 0
            for i in members:
                size = slices[i].stop - slices[i].start if pooling == "none" else 1
                by_token[i], offset = frames[offset : offset + size], offset + size
        layers[layer] = [by_token[i] for i in range(len(tokens))]
        reject_collapsed_tokens(layers[layer], layer)
    return layers


def reject_collapsed_tokens(tokens: Iterable[Frames], layer: str, *, by_angle: bool = False) -> None:
    if reason := describe_collapse(tokens, by_angle=by_angle):
        raise ProbeError(f"represent (layer {layer}) has collapsed: {reason}.")


def describe_collapse(tokens: Iterable[Frames], *, by_angle: bool) -> str | None:
    """Return a message if all frames are equal (`by_angle`: parallel) up to rounding, and otherwise None."""
    reference = None
    for token in tokens:
        frames = normalize_frames(token) if by_angle else token
        reference = frames[0] if reference is None else reference
        if np.any(np.abs(frames - reference) > answers.COLLAPSE_TOLERANCE * np.abs(reference)):
            return None
    return f"all items have the same {'direction' if by_angle else 'value'} and cannot be scored"
