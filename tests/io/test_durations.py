import pytest

from study.io.durations import exactly, in_words


@pytest.mark.parametrize(
    ("hours", "words"), [(1, "1 hour"), (1.5, "90 minutes"), (24, "1 day"), (36, "36 hours"), (1 / 120, "30 seconds")]
)
def test_durations_read_naturally(hours, words):
    assert in_words(hours) == words


@pytest.mark.parametrize(("seconds", "text"), [(21_600, "6 h"), (5_400, "90 min"), (172_800, "2 d"), (61, "61 s")])
def test_exact_durations_take_the_largest_unit_that_divides_them(seconds, text):
    assert exactly(seconds) == text
