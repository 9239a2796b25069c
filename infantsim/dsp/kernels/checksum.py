"""CRC-32 of long inputs, several times faster than zlib's table lookups.

x^300 + x^155 + x^117 + x^89 + 1 is a multiple of the CRC-32 polynomial, and so is its 64th power, whose exponents
count 64-bit words. Reducing the input modulo that power takes only XORs of words, and preserves the checksum.
"""

import zlib

import numpy as np

from infantsim.dsp.kernels.codegen import Pointer, Value, emit_vector_loop, make_constant
from infantsim.dsp.kernels.native import native_kernel

DEGREE = 300
LAGS = tuple(DEGREE - exponent for exponent in (155, 117, 89, 0))
MIN_BYTES = 16_384
"""zlib is faster for shorter inputs."""


def compute_crc32(data: bytes) -> int:
    """Return `zlib.crc32(data)`."""
    if len(data) < MIN_BYTES:
        return zlib.crc32(data)
    words = np.frombuffer(data, np.int64, len(data) // 8)
    quotient, remainder = np.empty(DEGREE + len(words), np.int64), np.empty(DEGREE, np.int64)
    _divide_words(words, len(words), quotient, remainder)
    # zlib inverts its initial value, so this one gives a zero state: the kernel inverts the input instead.
    return zlib.crc32(data[words.nbytes :], zlib.crc32(remainder.data, 0xFFFFFFFF))


@native_kernel
def _divide_words(words: Pointer, word_count: Value, buffer: Pointer, remainder: Pointer) -> None:
    """Divide by the polynomial. The quotient is stored in `buffer`, between two runs of `DEGREE` zeros."""
    quotient, quotient_count = buffer + DEGREE, word_count - DEGREE

    def reduce_words(index: Value, lanes: int) -> Value:
        value = words.load_vector(index, lanes)
        for lag in LAGS:
            value ^= quotient.load_vector(index - lag, lanes)
        return value

    for i, lanes in emit_vector_loop(0, make_constant(DEGREE, np.int64), words.lanes):
        buffer[i] = quotient[quotient_count + i] = make_constant(0, np.int64, lanes)
    quotient[0] = words[0] ^ 0xFFFFFFFF  # the first four bytes, in little-endian order
    for i, lanes in emit_vector_loop(1, quotient_count, words.lanes):
        quotient[i] = reduce_words(i, lanes)
    for i, lanes in emit_vector_loop(quotient_count, word_count, words.lanes):
        remainder[i - quotient_count] = reduce_words(i, lanes)
