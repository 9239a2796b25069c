"""Renders a mixture on the CPU, step by step, with the compiled FFT kernels."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infantsim.dsp.kernels.fft import MIN_ROWS, compute_spectrum, convolve_samples
from infantsim.units import Floats, db_spl_to_pascals

from ...labels import STEP_SAMPLES
from ..acoustics.household_noise import LOOP_SAMPLES
from ..acoustics.playback import NORMAL_SPEED_PERCENT
from .mixture import CROSSFADE_SAMPLES, Mixture, NoiseTracks, SpeechTracks

MAX_PREFETCH_TRACKS = 16
"""Reading and rendering clips in batches keeps the code and the tables of each stage in the CPU cache."""
_FADE_IN = np.linspace(0, 1, CROSSFADE_SAMPLES, dtype=np.float32)


class ClipRenderer:
    """Caches the spectra of one family's impulse responses."""

    def __init__(self, responses: Sequence[Floats]) -> None:
        self._responses = responses
        self._spectra: dict[tuple[int, int], Floats] = {}

    def render_clip(
        self,
        clip: NDArray[Any],
        dry_length: int,
        tilt: float,
        speed_percent: int,
        response_index: int,
        level_db: float,
    ) -> Floats:
        """Return a clip of any level as received at the ear: `dry_length` samples and the entire reverberant tail.

        One FFT pair does both operations: the ratio of its sizes resamples, and the spectral product convolves.
        """
        response = self._responses[response_index]
        length, columns = dry_length + len(response) - 1, NORMAL_SPEED_PERCENT
        rows = _round_up_fft_rows(max((length + columns) // (2 * columns) + 1, MIN_ROWS))
        if (key := (response_index, rows)) not in self._spectra:
            self._spectra[key] = compute_spectrum(response, rows, columns)
        audio = convolve_samples(clip, self._spectra[key], rows, speed_percent, tilt)[:length]
        rms = math.sqrt(audio[:dry_length].dot(audio[:dry_length]) / dry_length)
        audio *= db_spl_to_pascals(level_db) / rms
        return audio


def _round_up_fft_rows(rows: int) -> int:
    """Round up to 4, 5, 6 or 7 times a power of two, so that few spectrum sizes are cached."""
    unit = 1 << max(rows.bit_length() - 3, 0)
    return -(rows // -unit) * unit


class CpuRenderer:
    """Renders consecutive steps from `first_step`. Each call may pass a revision of the mixture's later part."""

    def __init__(self, clip_renderer: ClipRenderer, first_step: int) -> None:
        self._clip_renderer, self._start = clip_renderer, first_step * STEP_SAMPLES
        self._speech: SpeechTracks | None = None
        self._next_index, self._batch_size = 0, 1
        self._prefetched: deque[tuple[int, Floats]] = deque()
        """The (onset, audio) of the tracks of `_speech` just before `_next_index`, which have not started yet."""
        self._intervals: list[tuple[int, Floats]] = []
        """Rendered speech as disjoint (onset, audio) pairs, so that a mix is exactly the sum of its stems."""

    def render_step(self, mixture: Mixture) -> Floats:
        """Return the next step's sum of speech and noise, in pascals."""
        start, end = self._start, self._start + STEP_SAMPLES
        # The speech is rendered first, so that its FFTs do not evict the noise from the CPU cache.
        self._render_speech(mixture.speech, start, end)
        output = render_noise(mixture.noise, start)
        for onset, audio in self._intervals:
            audio = audio[max(start - onset, 0) : end - onset]
            target = output[max(onset - start, 0) :][: len(audio)]
            target += audio
        self._intervals = [(onset, audio) for onset, audio in self._intervals if onset + len(audio) > end]
        self._start = end
        return output

    def _render_speech(self, speech: SpeechTracks, start: int, end: int) -> None:
        """Add the tracks that begin before `end` to the intervals."""
        if self._speech is None:
            self._next_index = int(np.append(speech.tail_ends > start, True).argmax())
        elif speech is not self._speech:
            self._next_index, self._batch_size = self._next_index - len(self._prefetched), 1
            self._prefetched.clear()
        self._speech = speech
        while (self._prefetched or self._prefetch_tracks(speech)) and self._prefetched[0][0] < end:
            self._add_interval(*self._prefetched.popleft())

    def _prefetch_tracks(self, speech: SpeechTracks) -> bool:
        """Render the next batch, and return whether it has any track. Batches grow while no revision arrives."""
        rows = slice(self._next_index, min(self._next_index + self._batch_size, len(speech.onsets)))
        self._next_index, self._batch_size = rows.stop, min(2 * self._batch_size, MAX_PREFETCH_TRACKS)
        clips, onsets = list(map(speech.read_clip, range(rows.start, rows.stop))), speech.onsets[rows]
        columns = [column[rows].tolist() for column in speech.playbacks]
        audio = map(self._clip_renderer.render_clip, clips, (speech.ends[rows] - onsets).tolist(), *columns)
        self._prefetched.extend(zip(onsets.tolist(), audio, strict=True))
        return bool(clips)

    def _add_interval(self, onset: int, audio: Floats) -> None:
        if self._intervals:
            last_onset, last = self._intervals[-1]
            overlap = last[onset - last_onset :]
            if len(overlap) > len(audio):
                overlap[: len(audio)] += audio
                return
            if len(overlap):
                audio[: len(overlap)] += overlap
                self._intervals[-1] = last_onset, last[: onset - last_onset]
        self._intervals.append((onset, audio))


def render_noise(noise: NoiseTracks | None, start: int) -> Floats:
    """Return the noise of the step that begins at sample `start`."""
    if noise is None:
        return np.zeros(STEP_SAMPLES, np.float32)
    output = np.empty(STEP_SAMPLES, np.float32)
    first, last = map(int, noise.find_tracks(start, start + STEP_SAMPLES))
    offsets = [-CROSSFADE_SAMPLES, *(noise.starts[first + 1 : last + 1] - start).tolist(), STEP_SAMPLES]
    for index, offset, next_offset in zip(range(first, last + 1), offsets, offsets[1:], strict=False):
        begin = max(offset, 0)
        target = output[begin : next_offset + CROSSFADE_SAMPLES]
        outgoing = output[begin : offset + CROSSFADE_SAMPLES].copy()
        loop, gain = noise.loops[noise.loop_indices[index]].samples, noise.gains.item(index)
        head = loop[(start + begin + noise.shifts.item(index)) % LOOP_SAMPLES :][: len(target)]
        np.multiply(head, gain, target[: len(head)])
        np.multiply(loop[: len(target) - len(head)], gain, target[len(head) :])
        if count := len(outgoing):
            target[:count] = outgoing + (target[:count] - outgoing) * _FADE_IN[begin - offset :][:count]
    return output
