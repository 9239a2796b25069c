"""Shared parts of the probes in `probes/analyses/`: settings, pooled features and binary word decoding."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from infantsim.contracts import Learner, Observation, Upbringing
from infantsim.lab.base.probe import BaseProbe
from infantsim.lab.scoring import linear_probe
from infantsim.lab.settings import LabSettings
from infantsim.lab.stimuli.playing import Token, get_frame_slice, play
from infantsim.lab.tokens import extract_token_frames
from infantsim.materials.bank import Clip
from infantsim.materials.language.analysis_config import load_analysis_config
from infantsim.units import FRAME_RATE_HZ, Floats


class AnalysisSettings(LabSettings):
    def identity(self) -> dict[str, Any]:
        """Include `analyses.toml`, which is not part of a language's digest."""
        languages = self.languages(Upbringing((), languages=()))
        configs = [load_analysis_config(language).model_dump() for language in languages]
        return super().identity() | {"analyses": configs}


class SyntheticProbe(BaseProbe):
    """A probe that matches or edits its synthetic clips, and therefore rejects `stimuli`."""

    settings_type = AnalysisSettings

    def __init__(self, settings: LabSettings, upbringing: Upbringing) -> None:
        super().__init__(settings, upbringing)
        settings.check(upbringing, takes_stimuli=False)


def extract_features(
    learner: Learner,
    played: Sequence[Observation],
    tokens: Sequence[Token],
    pooling: Literal["mean", "middle"],
) -> dict[str, Floats]:
    """Return a (tokens, dimensions) array per layer."""
    layers = extract_token_frames(learner, played, tokens, pooling)
    return {layer: np.concatenate(frames) for layer, frames in layers.items()}


def extract_log_mel_features(
    clips: Sequence[Clip], snr_db: float, tokens: Sequence[Token], pooling: Literal["mean", "middle"]
) -> Floats:
    """Return the counterpart of `extract_features` for the stimuli, as a control for acoustic similarity.

    It omits the hearing filter, which is not available when another model's stored outputs are scored.
    """
    played = play(clips, np.asarray, snr_db)
    rows, clip_index, log_mel = [], -1, np.empty(0, np.float32)
    for token in tokens:
        if token.clip != clip_index:
            clip_index, log_mel = token.clip, played[token.clip]["log_mel"]
        frames = log_mel[get_frame_slice(token.start, token.end, FRAME_RATE_HZ)]
        rows.append(frames.mean(axis=0) if pooling == "mean" else frames[len(frames) // 2].copy())
    return np.stack(rows)


def decode_word_pair(features: Floats) -> float:
    """Return the accuracy for `features` of shape (talkers, sentences, 2 words, dimensions).

    The classifier is tested on other talkers and sentences than it is trained on.
    """
    talkers, sentences, words = np.indices(features.shape[:3]).reshape(3, -1)
    masks = linear_probe.build_folds(talkers.tolist(), list(map(str, sentences)))
    folds = [(np.flatnonzero(train), np.flatnonzero(test)) for train, test in masks]
    task = linear_probe.DecodingTask(["first", "second"], np.arange(len(words)), words, folds)
    return float(linear_probe.detect_hits(task, features.reshape(len(words), -1)).mean())
