"""False alarms and delays, on values drawn from known distributions."""

import math

import numpy as np
import pytest

from streameval.metrics.changes import shifts

WEEK, SHARE, POSITIVE = 168, (0, 1), (0, math.inf)
CYCLE = 1 + 0.9 * np.sin(np.arange(WEEK + 1000) * 2 * np.pi / 24)
FLAT = np.ones(len(CYCLE))


def shares(random, rows, chance, wobble=0.0):
    rows = random.poisson(rows)
    hits = random.binomial(rows, chance + wobble * random.normal(size=len(rows)))
    return hits[rows > 0] / rows[rows > 0], rows[rows > 0], SHARE, "higher"


def slow_swings(random):
    swings = np.convolve(random.normal(size=len(FLAT) + 19), 0.7 ** np.arange(20), "valid")
    return shares(random, 2000 * FLAT, 0.8 + 0.01 * swings)


def psi(random):
    rows = random.poisson(2000 * CYCLE)
    return random.chisquare(9, len(rows)) / rows, rows, POSITIVE, "lower"


HEALTHY = {
    "large steps": lambda random: shares(random, 2000 * FLAT, 0.8),
    "six positives": lambda random: shares(random, 6 * FLAT, 0.7),
    "six positives, seldom missed": lambda random: shares(random, 6 * FLAT, 0.97),
    "almost flawless": lambda random: shares(random, 100 * FLAT, 0.9998),
    "wobble": lambda random: shares(random, 2000 * FLAT, 0.8, 0.02),
    "a daily cycle": lambda random: shares(random, 2000 * CYCLE, 0.8),
    "a daily cycle and wobble": lambda random: shares(random, 2000 * CYCLE, 0.8, 0.012),
    "six positives, a daily cycle and wobble": lambda random: shares(random, 6 * CYCLE, 0.7, 0.05),
    "nights with hardly a row": lambda random: shares(random, np.where(CYCLE < 0.4, 0.1, 20), 0.5),
    "slow swings": slow_swings,
    "a distance that is larger in small steps": psi,
    "no range and no direction": lambda random: (
        random.normal(-5, 3, 1168),
        FLAT,
        (-math.inf, math.inf),
        None,
    ),
}


@pytest.mark.parametrize("traffic", HEALTHY)
def test_at_most_one_false_alarm_per_thousand_steps(traffic):
    random = np.random.default_rng(0)
    found = [shift for _ in range(60) for shift in shifts(*HEALTHY[traffic](random))]
    assert sum(shift.detected >= WEEK for shift in found) <= 60


@pytest.mark.parametrize("traffic", ["large steps", "six positives, a daily cycle and wobble"])
def test_two_hundred_groups_share_the_allowance(traffic):
    random = np.random.default_rng(0)
    found = [shift for _ in range(12 * 200) for shift in shifts(*HEALTHY[traffic](random), 200)]
    assert sum(shift.detected >= WEEK for shift in found) <= 6  # The total takes the other half.


def dropped(random, levels, streams=1):
    """`levels` are in standard deviations of a step."""
    values, rows, *declared = shares(
        random, np.full(len(levels), 2000), 0.8 - levels * math.sqrt(0.16 / 2000)
    )
    return list(shifts(values, rows, *declared, streams))


@pytest.mark.parametrize(
    ("streams", "drop", "most"), [(1, 1, 14), (1, 2, 6), (1, 5, 1), (200, 1, 30), (200, 2, 12), (200, 5, 3)]
)
def test_median_delay_and_start(streams, drop, most):
    random, delays, misplaced = np.random.default_rng(0), [], []
    for _ in range(200):
        late = [s for s in dropped(random, np.repeat([0, drop], [WEEK, 60]), streams) if s.detected >= WEEK]
        delays.append(late[0].detected - WEEK + 1 if late else math.inf)
        misplaced += [abs(shift.start - WEEK) for shift in late[:1]]
    assert np.median(delays) <= most
    assert np.median(misplaced) <= (2 if drop == 1 else 0)


@pytest.mark.parametrize(("good", "drop"), [(WEEK, 1), (WEEK, 2), (WEEK, 20), (24, 2), (12, 5)])
def test_a_lasting_drop_stays_open(good, drop):
    random = np.random.default_rng(0)
    runs = [dropped(random, np.repeat([0, drop], [good, 1000])) for _ in range(50)]
    assert sum(bool(found) and found[-1].ended is None for found in runs) >= 49


def test_an_alarm_after_a_lucky_start_does_not_stay_open():
    random = np.random.default_rng(0)
    runs = [dropped(random, np.zeros(300)) for _ in range(600)]
    early = [shift for found in runs for shift in found if shift.detected < 150]
    assert len(early) > 10 and sum(shift.ended is None for shift in early) <= 1


def test_a_slow_slide_is_found():
    random = np.random.default_rng(0)
    runs = [dropped(random, np.r_[np.zeros(WEEK), np.linspace(0, 3, 500)]) for _ in range(30)]
    assert all(found and found[-1].ended is None for found in runs)


def test_each_of_several_drops_has_its_own_start_and_end():
    found = dropped(np.random.default_rng(0), np.repeat([0, 8, 0, 30, 0, 8], [60, 20, 30, 1, 30, 5]))
    assert [(shift.start, shift.detected) for shift in found] == [(60, 60), (110, 110), (141, 141)]
    assert [shift.ended for shift in found] == [pytest.approx(80, abs=3), pytest.approx(111, abs=3), None]
    assert found[0].before == pytest.approx(0.8, abs=0.004)
    assert found[0].after == pytest.approx(0.8 - 8 * math.sqrt(0.16 / 2000), abs=0.006)


def test_half_a_recovery_is_none():
    (found,) = dropped(np.random.default_rng(1), np.repeat([0, 30, 3], [60, 10, 100]))
    assert (found.start, found.ended) == (60, None)


def test_an_improvement_is_no_alarm_but_losing_a_lasting_one_is():
    random = np.random.default_rng(1)
    assert dropped(random, np.repeat([0, -10, 0], [60, 5, 60])) == []
    (found,) = dropped(random, np.repeat([0, -10, 0], [60, 100, 10]))
    assert (found.start, found.ended) == (160, None)


def test_one_mistake_after_a_flawless_week_is_no_alarm_but_ten_are():
    rows = np.full(WEEK + 1, 100)
    assert list(shifts(np.r_[np.ones(WEEK), 0.99], rows, SHARE, "higher")) == []
    assert [s.start for s in shifts(np.r_[np.ones(WEEK), 0.9], rows, SHARE, "higher")] == [WEEK]


def test_a_fault_that_comes_with_a_flood_of_traffic():
    rows = np.r_[2000 * CYCLE[:WEEK], np.full(100, 50_000)]
    found = list(shifts(*shares(np.random.default_rng(0), rows, np.repeat([0.8, 0.76], [WEEK, 100]))))
    assert (found[-1].start, found[-1].ended) == (WEEK, None)


@pytest.mark.parametrize("possible", [SHARE, POSITIVE, (-math.inf, 1), (-math.inf, math.inf)])
@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0), (0.5, 0.25), (1e-12, 1e-3)])
def test_values_without_any_noise(possible, before, after):
    (found,) = shifts(np.repeat([before, after], [50, 30]).astype(float), np.full(80, 1e5), possible, None)
    assert found == pytest.approx((50, 50, None, before, after))
