"""Log band powers of a signal's frames, with one frame per SIMD lane."""

from functools import reduce
from operator import add

import numpy as np

from infantsim.dsp.kernels.butterflies import compute_phasors, emit_pass, factorize_size, plan_fft
from infantsim.dsp.kernels.codegen import Pointer, Value, emit_loop, make_constant, select_minimum
from infantsim.dsp.kernels.native import allocate_aligned, native_kernel
from infantsim.dsp.kernels.simd import LANES, Complex, compute_log, load_complex, load_row, transpose_vectors
from infantsim.units import Floats


class FilterBank:
    """`filters` has shape (bands, bins), with at least 16 bands. The window length is a multiple of 16."""

    def __init__(self, window: Floats, hop: int, filters: Floats, power_floor: float) -> None:
        self._window, self._hop, self._fft_size = window, hop, filters.shape[1] - 1
        self._supports = tuple((int(bins[0]), int(bins[-1]) + 1) for bins in map(np.flatnonzero, filters))
        plan = plan_fft(self._fft_size)
        half_roots = compute_phasors(np.arange(self._fft_size) / (2 * self._fft_size))
        weights = (filters / 4).astype(np.float32)
        self._tables = window, plan.twiddles, np.append(plan.order, 0), half_roots, weights, power_floor

    def __call__(self, left_context: Floats, audio: Floats) -> Floats:
        """Return log(power + floor), of shape (len(audio) // hop, bands). `left_context` completes the first window."""
        audio, frame_count = np.ascontiguousarray(audio, np.float32), len(audio) // self._hop
        features = np.empty((max(frame_count, LANES), len(self._supports)), np.float32)
        # Only the first frames overlap `left_context`, so the others are read from `audio` without a copy.
        head_count = (
            len(features) if frame_count < 2 * LANES or len(left_context) > LANES * self._hop else LANES
        )
        head, head_audio = (
            np.zeros(len(left_context) + head_count * self._hop, np.float32),
            audio[: head_count * self._hop],
        )
        head[: len(left_context)], head[len(left_context) :][: len(head_audio)] = left_context, head_audio
        self._fill_features(head, features[:head_count])
        if head_count < frame_count:
            self._fill_features(audio[len(head_audio) - len(left_context) :], features[head_count:])
        return features[:frame_count]

    def _fill_features(self, signal: Floats, features: Floats) -> None:
        buffer = allocate_aligned((3 * self._fft_size + 1, LANES), np.float32)
        _compute_log_band_power(
            *(signal, features, len(features), buffer, *self._tables),
            window_size=len(self._window),
            hop=self._hop,
            size=self._fft_size,
            supports=self._supports,
        )


@native_kernel
def _compute_log_band_power(
    signal: Pointer,
    features: Pointer,
    frame_count: Value,
    rows: Pointer,
    window: Pointer,
    twiddles: Pointer,
    order: Pointer,
    half_roots: Pointer,
    weights: Pointer,
    power_floor: Value,
    *,
    window_size: int,
    hop: int,
    size: int,
    supports: tuple[tuple[int, int], ...],
) -> None:
    """Transform each frame's even and odd samples as the real and imaginary parts of an FFT of half its size.

    That doubles the bins, so `weights` are scaled by 1/4. `frame_count` is at least `LANES`.
    """
    band_count, powers = len(supports), rows + 2 * size * LANES
    for start in emit_loop(0, frame_count, LANES):
        first_frame = select_minimum(start, frame_count - LANES)
        for n in emit_loop(0, window_size, LANES):
            samples, taper = signal + (first_frame * hop + n), window.load_vector(n)
            frames = [samples.load_vector(lane * hop) * taper for lane in range(LANES)]
            for offset, vector in enumerate(transpose_vectors(frames)):
                rows[(n + offset) * LANES] = vector
        for padding in range(window_size, 2 * size):
            rows[padding * LANES] = make_constant(0, np.float32, LANES)

        stride, factors = size, twiddles
        for radix in factorize_size(size):
            stride //= radix
            emit_pass(rows, size, radix, stride, factors if stride > 1 else None)
            factors += 2 * stride * (radix - 1)

        for k in emit_loop(0, size // 2 + 1):
            a, mirror = load_row(rows, order[k]), load_row(rows, order[size - k])
            b = Complex(mirror.real, -mirror.imag)
            even, odd = a + b, (b - a).multiply_by_i() * load_complex(half_roots, k)
            powers[k * LANES], powers[(size - k) * LANES] = (
                (even + odd).compute_power(),
                (even - odd).compute_power(),
            )

        for band, support in enumerate(supports):
            terms = (powers.load_vector(i * LANES) * weights[band * (size + 1) + i] for i in range(*support))
            rows[band * LANES] = reduce(add, terms)
        for n in emit_loop(0, band_count * LANES, LANES):
            rows[n] = compute_log(rows.load_vector(n) + power_floor.convert_to(np.float32))
        for tile in emit_loop(0, band_count, LANES):
            first_band = select_minimum(tile, band_count - LANES)
            bands = [rows.load_vector((first_band + lane) * LANES) for lane in range(LANES)]
            for lane, vector in enumerate(transpose_vectors(bands)):
                features[(first_frame + lane) * band_count + first_band] = vector
