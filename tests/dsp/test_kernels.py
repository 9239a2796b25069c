import os
import subprocess
import sys
import zlib

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from infantsim.dsp.kernels.checksum import MIN_BYTES, compute_crc32
from infantsim.dsp.kernels.codegen import emit_vector_loop
from infantsim.dsp.kernels.fft import compute_spectrum, convolve_samples
from infantsim.dsp.kernels.jit import kernel
from infantsim.dsp.kernels.native import native_kernel
from infantsim.dsp.kernels.simd import compute_log, transpose_vectors
from infantsim.dsp.kernels.vocoder import Vocoder, pad_carriers
from infantsim.seeds import generator
from support.marks import mark_slow

MATRIX_SIZES = st.sampled_from([16, 18, 20, 21, 26, 32, 33, 49, 91, 99, 100, 125, 169, 256])
NUMBA_KERNEL_SCRIPT = """
import numpy as np
from numba.core import event
from infantsim.dsp.kernels.jit import kernel, subroutine

@subroutine
def scale_value(value):
    return value * {factor}

@kernel
def compute_third(values):
    return scale_value(values[1]) / 3

with event.install_recorder("numba:run_pass") as passes:
    print(compute_third(np.arange(2.0)).hex(), "compiled" if passes.buffer else "loaded")
"""
NATIVE_KERNEL_SCRIPT = """
import sys
import numpy as np
from infantsim.dsp.kernels.native import native_kernel

statuses = ["loaded"]

@native_kernel
def compute_third(values):
    statuses.append("compiled")
    values[0] = values[1] * {factor} / 3

values = np.arange(2.0)
compute_third(values)
assert "numba" not in sys.modules
print(values[0].hex(), statuses[-1])
"""


def compute_shifted_dft(samples, bin_count):
    return np.fft.fft(samples.astype(float), 4 * bin_count)[4 * np.arange(bin_count) - 1]


@given(MATRIX_SIZES, MATRIX_SIZES, MATRIX_SIZES, st.floats(0.01, 1))
def test_spectral_product_matches_numpy(rows, signal_columns, columns, length_fraction):
    rng, signal_bins, bins = generator("spectrum", rows, columns), rows * signal_columns, rows * columns
    samples = rng.integers(-999, 999, round(2 * signal_bins * length_fraction), np.int16)
    response = rng.standard_normal(2 * bins, np.float32)
    source = compute_shifted_dft(signal.lfilter([1, 0.25], 1, samples), signal_bins)
    positive_count = min(signal_bins, bins) // 2 + 1
    shared = np.arange(positive_count - min(signal_bins, bins), positive_count)
    product = np.zeros(4 * bins, complex)
    product[4 * shared - 1] = source[shared] * compute_shifted_dft(response, bins)[shared]
    expected = 4 * bins * np.fft.ifft(product).real[: 2 * bins]
    actual = convolve_samples(samples, compute_spectrum(response, rows, columns), rows, signal_columns, 0.25)
    np.testing.assert_allclose(actual, expected, atol=3e-6 * expected.std())


def test_convolution_rejects_spectrum_with_other_row_count():
    samples = np.ones(9, np.float32)
    with pytest.raises(ValueError, match="must be a spectrum with rows=32"):
        convolve_samples(samples, compute_spectrum(samples, 16, 16), 32, 16)


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_transpose_is_correct_at_every_vector_width(lanes):
    @native_kernel
    def transpose_matrix(matrix, *, size):
        for i, row in enumerate(transpose_vectors([matrix.load_vector(i * size, size) for i in range(size)])):
            matrix[i * size] = row

    matrix = np.arange(lanes**2, dtype=np.float32).reshape(lanes, lanes)
    expected = matrix.T.copy()
    transpose_matrix(matrix, size=lanes)
    np.testing.assert_array_equal(matrix, expected)


@given(st.integers(MIN_BYTES - 2, MIN_BYTES + 200) | st.integers(0, 200_000))
def test_crc32_matches_zlib(byte_count):
    data = generator("crc", byte_count).bytes(byte_count)
    assert compute_crc32(data) == zlib.crc32(data)


def test_log_is_accurate_and_propagates_non_finite_values():
    @native_kernel
    def apply_log(values, count):
        for i, lanes in emit_vector_loop(0, count, values.lanes):
            values[i] = compute_log(values.load_vector(i, lanes))

    values = np.float32([np.nan, np.inf, *np.geomspace(1e-30, 1e30, 10_001)])
    expected = np.log(values[2:], dtype=float)
    apply_log(values, len(values))
    assert np.isnan(values[:2]).all()
    np.testing.assert_allclose(values[2:], expected, rtol=2e-7, atol=1e-7)


@pytest.mark.parametrize(
    "array", [np.ones(4)[::2], np.ones(2, np.float16), np.ones(2, ">f8"), np.ones(2, "u1")]
)
def test_native_kernel_rejects_arrays_that_it_would_misread(array):
    @native_kernel
    def copy_first(values):
        values[1] = values[0]

    values = np.array([1.0, 2.0])
    copy_first(values)
    assert values.tolist() == [1, 1]
    with pytest.raises(TypeError, match="C-contiguous signed integers, float32 or float64"):
        copy_first(array)


@pytest.mark.parametrize(
    ("sample_count", "rows", "columns"), [(0, 16, 16), (513, 16, 16), (9, 8, 16), (9, 16, 17)]
)
def test_spectrum_rejects_sizes_that_overrun_buffers(sample_count, rows, columns):
    with pytest.raises(ValueError, match=r"are invalid for \d+ samples|17 has a prime factor"):
        compute_spectrum(np.ones(sample_count, np.float32), rows, columns)


@pytest.mark.parametrize("channel_count", [1, 16, 32])
def test_vocoder_matches_scipy_in_double_precision(channel_count):
    rng, edges_hz = generator("vocoder"), np.geomspace(200, 7000, channel_count + 1)
    audio = rng.standard_normal(3001, np.float32)
    carriers = rng.standard_normal((channel_count, 701), np.float32)
    bands = [
        signal.butter(3, edges_hz[i : i + 2], "bandpass", fs=16_000, output="sos")
        for i in range(channel_count)
    ]
    lowpass = signal.butter(2, 160, fs=16_000, output="sos")
    expected = sum(
        signal.sosfilt(lowpass, abs(signal.sosfilt(band, audio))) * carrier[(690 + np.arange(3001)) % 701]
        for band, carrier in zip(bands, carriers, strict=True)
    )
    actual = Vocoder(np.array([[*band, *lowpass] for band in bands]), pad_carriers(carriers), 690)(audio)
    assert np.std(actual - expected) < 1e-4 * np.std(expected)


def test_kernel_is_specialized_per_signature_and_restores_numba_config(empty_cache):
    @kernel
    def scale_first(arguments):
        return arguments[0][1] * arguments[1]

    numba_directory, values = numba.config.CACHE_DIR, np.arange(4)
    inputs = [(values, 3), (values, 0.5), (values / 4, 3), (values[::2], 3), (values, 5)]
    assert [scale_first(arguments) for arguments in inputs] == [3, 0.5, 0.75, 6, 5]
    assert len(list((empty_cache / "kernels").iterdir())) == 4
    assert numba_directory == numba.config.CACHE_DIR


@pytest.mark.parametrize(
    "script", [NATIVE_KERNEL_SCRIPT, *mark_slow(NUMBA_KERNEL_SCRIPT)], ids=["native", "numba"]
)
def test_kernel_compiles_once_unless_cache_is_corrupt_stale_or_unwritable(
    script, empty_cache, tmp_path, monkeypatch
):
    script_path = tmp_path / "script.py"

    def run_processes(count, factor):
        script_path.write_text(script.format(factor=factor), encoding="utf-8")
        os.utime(script_path, (1e9, 1e9))  # only the contents may invalidate the cache
        command = [sys.executable, script_path]
        processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(count)]
        values, statuses = zip(*(process.communicate()[0].split() for process in processes), strict=True)
        assert set(values) == {(factor / 3).hex()}
        return sorted(statuses)

    assert run_processes(3, factor=2) == ["compiled", "loaded", "loaded"]
    assert run_processes(1, factor=2) == ["loaded"]
    (entry_path,) = (empty_cache / "kernels").iterdir()
    entry_path.write_bytes(entry_path.read_bytes()[:-100])
    assert run_processes(1, factor=2) == ["compiled"]
    assert run_processes(1, factor=5) == ["compiled"]
    monkeypatch.setenv("INFANTSIM_CACHE", str(script_path / "not a directory"))
    assert run_processes(1, factor=5) == ["compiled"]
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "script.py"}
