"""The inner loop of a noise vocoder, with one channel per SIMD lane."""

import numpy as np

from infantsim.dsp.kernels.codegen import Pointer, Value, Variable, emit_loop, select_minimum, select_value
from infantsim.dsp.kernels.native import allocate_aligned, native_kernel
from infantsim.dsp.kernels.simd import LANES, transpose_vectors
from infantsim.units import Doubles, Floats

DENORMAL_GUARD = 1e-12
"""Added to each section's input, so that the filter state never decays to slow denormal numbers in silence."""
FIELD_COUNT = 8
B0, B1, B2, A0, A1, A2, Z1, Z2 = range(0, FIELD_COUNT * LANES, LANES)
"""Offsets of a section's vectors: scipy's six coefficients, then two state variables."""


def pad_carriers(carriers: Floats) -> Floats:
    """Repeat the start of each (channels, samples) loop at its end, so that a vector loads at any position."""
    return np.hstack([carriers, carriers[:, :LANES]])


class Vocoder:
    """A stateful filter that splits audio into channels and sums their envelopes times their carriers.

    `sections` has shape (channels, second-order sections, 6), in scipy's format. The last section smooths the
    rectified output of the others. `carriers` is a result of `pad_carriers`.
    """

    def __init__(self, sections: Doubles, carriers: Floats, position: int) -> None:
        channel_count, section_count, coefficient_count = sections.shape
        padded = np.zeros((channel_count + -channel_count % LANES, section_count, FIELD_COUNT), np.float32)
        padded[:channel_count, :, :coefficient_count] = sections
        groups = padded.reshape(-1, LANES, section_count, FIELD_COUNT).transpose(0, 2, 3, 1)
        self._groups = allocate_aligned(groups.shape, np.float32)
        self._groups[:] = groups
        self._carriers, self._period = carriers, carriers.shape[1] - LANES
        self._position = position % self._period

    def __call__(self, audio: Floats) -> Floats:
        audio = np.ascontiguousarray(audio, np.float32)
        output, envelopes = (
            np.zeros(len(audio) + LANES, np.float32),
            allocate_aligned((LANES, LANES), np.float32),
        )
        envelopes[:] = 0
        for index, group in enumerate(self._groups):
            carriers = self._carriers[index * LANES :][:LANES]
            _add_channels(
                *(audio, len(audio), group, carriers, self._period, self._position, envelopes, output),
                section_count=len(group),
                channel_count=len(carriers),
            )
        self._position = (self._position + len(audio)) % self._period
        return output[: len(audio)]


@native_kernel
def _add_channels(
    audio: Pointer,
    sample_count: Value,
    group: Pointer,
    carriers: Pointer,
    period: Value,
    position: Value,
    envelopes: Pointer,
    output: Pointer,
    *,
    section_count: int,
    channel_count: int,
) -> None:
    """All sections run in one loop, so that their recursions overlap. They use scipy's transposed direct form II."""
    sections = [group + index * FIELD_COUNT * LANES for index in range(section_count)]
    states = [[Variable(section.load_vector(field)) for field in (Z1, Z2)] for section in sections]
    offset = Variable(position)
    for start in emit_loop(0, sample_count, LANES):
        for n in emit_loop(0, select_minimum(sample_count - start, LANES)):
            y = audio[start + n].broadcast_to(LANES)
            for section, (z1, z2) in zip(sections, states, strict=True):
                b0, b1, b2, a1, a2 = map(section.load_vector, (B0, B1, B2, A1, A2))
                x = (y.apply_intrinsic("fabs") if section is sections[-1] else y) + DENORMAL_GUARD
                y = b0 * x + z1.value
                z1.value, z2.value = b1 * x + z2.value - a1 * y, b2 * x - a2 * y
            envelopes[n * LANES] = y
        channels = transpose_vectors([envelopes.load_vector(lane * LANES) for lane in range(LANES)])
        total = output.load_vector(start)
        for channel, envelope in enumerate(channels[:channel_count]):
            total += envelope * carriers.load_vector((period + LANES) * channel + offset.value)
        output[start], next_offset = total, offset.value + LANES
        offset.value = select_value(next_offset < period, next_offset, next_offset - period)
    for section, (z1, z2) in zip(sections, states, strict=True):
        section[Z1], section[Z2] = z1.value, z2.value
