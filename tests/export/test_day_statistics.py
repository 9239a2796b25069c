from infantsim.export.day_statistics import DayStatistics


def test_overlapping_speech_is_counted_once_per_day():
    statistics = DayStatistics()
    for day in (0, 1):
        for onset_s, register in ((0, "adult"), (900, "child"), (1800, "child")):
            times = {"day": day, "onset_s": onset_s, "duration_s": 1800}
            statistics.add_utterance(times | {"register": register, "snr_db": 5, "text": "", "named": ""})
    values = {name: value for name, value, _ in statistics.format_rows(2)}
    assert (values["Speech hours per day"], values["Child-directed fraction"]) == ("1", "0.75")
