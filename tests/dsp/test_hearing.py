import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from infantsim.dsp.hearing import HearingModel, compute_implant_edges_hz
from infantsim.seeds import generator
from infantsim.settings import InputError
from infantsim.units import db_spl_to_pascals

SLOPING_LOSS = ((250, 10), (500, 20), (1000, 40), (2000, 60), (4000, 70))
PRECIPITOUS_LOSS = ((250, 0), (500, 0), (1000, 90), (2000, 120))
WOMB_MODEL = HearingModel(womb=True)
SLOPING_MODEL = HearingModel(audiogram=SLOPING_LOSS)
FLAT_MODEL = HearingModel(audiogram=((1000, 40),))
IMPLANT_MODEL = HearingModel(implant_channels=8)
TIMES_S = np.arange(32_000) / 16_000
NOISE = db_spl_to_pascals(65) * generator("test", "ear").standard_normal(len(TIMES_S), np.float32)


def generate_tone(hz, level_db):
    return (db_spl_to_pascals(level_db) * 2**0.5 * np.sin(2 * np.pi * hz * TIMES_S)).astype(np.float32)


def measure_band_level_db(audio, low_hz, high_hz):
    """Measure the last second of `audio`, for which bins are 1 Hz wide."""
    _, power = signal.periodogram(audio[-16_000:].astype(float), 16_000)
    return 10 * np.log10(power[round(low_hz) : round(high_hz)].sum() / 20e-6**2)


@pytest.mark.parametrize(
    ("model", "expected_curve"),
    [
        (WOMB_MODEL, {50: 10, 100: 10, 500: 35, 1000: 39.5, 2000: 44, 4000: 48.5}),
        (HearingModel(audiogram=SLOPING_LOSS[::-1]), {125: 10, **dict(SLOPING_LOSS), 1414: 50, 7000: 70}),
        (HearingModel(audiogram=PRECIPITOUS_LOSS), dict(PRECIPITOUS_LOSS)),
        (FLAT_MODEL, {100: 40, 6000: 40}),
        (HearingModel(womb=True, audiogram=SLOPING_LOSS), {500: 55, 2000: 104}),
    ],
)
def test_tone_attenuation_matches_curve(model, expected_curve):
    for hz, attenuation_db in expected_curve.items():
        level_db = measure_band_level_db(model(generate_tone(hz, 140)), hz, hz + 1)
        assert 140 - level_db == pytest.approx(attenuation_db, abs=0.5)


@pytest.mark.parametrize(("hz", "normal_threshold_db"), [(500, 6.3), (1000, 3.4), (4000, -3.4)])
def test_tone_at_threshold_equals_internal_noise_level(hz, normal_threshold_db):
    """Amplification therefore cannot recover sound below the audiogram."""
    half_bandwidth_hz = 24.7 * (4.37 * hz / 1000 + 1) / 2
    tone = generate_tone(hz, normal_threshold_db + dict(SLOPING_LOSS)[hz])
    internal_noise = SLOPING_MODEL.make_stream_filter(1)(np.zeros_like(tone))
    filtered_tone = SLOPING_MODEL.make_stream_filter(1)(tone) - internal_noise
    for audio in (internal_noise, filtered_tone):
        level_db = measure_band_level_db(audio, hz - half_bandwidth_hz, hz + half_bandwidth_hz)
        assert level_db == pytest.approx(normal_threshold_db, abs=1.5)


@pytest.mark.parametrize("model", [WOMB_MODEL, SLOPING_MODEL, IMPLANT_MODEL])
def test_filter_is_causal_with_delay_below_10_ms(model):
    energy = np.cumsum(model(1e4 * signal.unit_impulse(8000, 1000, np.float32)).astype(float) ** 2)
    assert energy[999] / energy[-1] < 1e-9
    assert energy[1160] / energy[-1] > 0.9


@given(
    st.sampled_from([WOMB_MODEL, SLOPING_MODEL, HearingModel(implant_channels=4)]),
    st.lists(st.integers(0, 6000), max_size=5).map(sorted),
)
def test_stream_filter_is_independent_of_chunking(model, split_points):
    expected, filter_chunk = model.make_stream_filter(3)(NOISE[:6000]), model.make_stream_filter(3)
    actual = np.concatenate([filter_chunk(chunk) for chunk in np.split(NOISE[:6000], split_points)])
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, atol=1e-6 * expected.std(), rtol=1e-6)


def test_carrier_loop_wraps_around_across_chunks():
    model = HearingModel(implant_channels=1)
    expected, filter_chunk = model.make_stream_filter(3)(np.tile(NOISE, 7)), model.make_stream_filter(3)
    assert np.array_equal(np.concatenate([filter_chunk(NOISE) for _ in range(7)]), expected)


@pytest.mark.parametrize("model", [WOMB_MODEL, FLAT_MODEL, IMPLANT_MODEL])
@pytest.mark.parametrize("dtype", ["float16", "float64", ">f4", "int16"])
def test_filter_output_is_independent_of_dtype_and_strides(model, dtype):
    audio = generator("types").integers(-99, 99, 2000).astype(np.float32)
    strided = audio[::-1].astype(dtype).repeat(2)[::-2]
    strided.flags.writeable = False
    assert np.array_equal(model.make_stream_filter(1)(strided), model.make_stream_filter(1)(audio))


def test_default_model_is_identity():
    assert np.array_equal(HearingModel()(NOISE), NOISE)
    assert np.array_equal(HearingModel().make_stream_filter(1)(NOISE), NOISE)


def test_implant_bands_are_equally_spaced_on_cochlea():
    edges_hz = compute_implant_edges_hz(8)
    assert edges_hz[[0, -1]] == pytest.approx([200, 7000])
    assert np.diff(np.log10(edges_hz / 165.4 + 0.88) / 0.06) == pytest.approx([2.74] * 8, abs=0.01)  # mm


@pytest.mark.parametrize("channel_count", [1, 4, 8, 22, 32])
def test_implant_preserves_level(channel_count):
    level_db = measure_band_level_db(HearingModel(implant_channels=channel_count)(NOISE), 200, 7000)
    assert level_db == pytest.approx(measure_band_level_db(NOISE, 200, 7000), abs=1.5)


def test_implant_preserves_band_and_envelope_but_removes_fine_structure():
    low_hz, high_hz = compute_implant_edges_hz(8)[4:6]
    hz = round((low_hz + high_hz) / 2)
    envelope = np.sin(4 * np.pi * TIMES_S).astype(np.float32) ** 2
    output = IMPLANT_MODEL(generate_tone(hz, 65) * envelope)
    total_db = measure_band_level_db(output, 0, 8000)
    assert total_db == pytest.approx(65 + 10 * np.log10(3 / 8), abs=1)
    assert measure_band_level_db(output, low_hz, high_hz) > total_db - 0.5
    assert measure_band_level_db(output, hz - 10, hz + 10) < total_db - 10
    assert np.corrcoef(output.reshape(-1, 320).std(axis=1), envelope[160::320])[0, 1] > 0.95


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"audiogram": ((40, 1000),)}, "1000 dB HL at 40 Hz"),
        ({"audiogram": ((1000, float("nan")),)}, "nan dB HL"),
        ({"audiogram": ((1000, 40), (1000, 50))}, "lists 1000 Hz twice"),
        ({"audiogram": ((125, 0), (250, 100))}, r"too steep near 25\d Hz"),
        ({"implant_channels": 33}, "implant_channels = 33 must be from 1 to 32"),
    ],
)
def test_hearing_model_rejects_invalid_parameters(arguments, message):
    with pytest.raises(InputError, match=message):
        HearingModel(**arguments)
