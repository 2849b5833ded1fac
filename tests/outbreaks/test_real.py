"""Real outbreaks, with nothing stated. The weights were fitted to none of them."""

import pytest

from benchmarks.events import EVENTS, window
from gpu_cascade import locate

NAMED = {event.name: event for event in EVENTS}


def located(data, event, *shares):
    *_, readings, sites = window(data, event, *shares)
    return locate(readings, sites, **event.options)


@pytest.mark.parametrize("name", [name for name in NAMED if name != "Measles"])
def test_a_whole_record_is_a_cascade_with_a_small_set_that_holds_the_origin(data, name):
    found = located(data, NAMED[name], 0)
    assert found.cascade_probability > 0.9
    assert NAMED[name].origin in found.credible_sites()
    assert len(found.credible_sites()) <= len(found.table()) / 10


def test_a_wave_that_has_passed_is_read_by_its_rise(data):
    found = located(data, NAMED["Ebola"], 0)
    assert found.signal.rate1 > found.signal.rate0
    assert (
        found.arrivals().set_index("site").arrival["Gueckedou"] < found.arrivals().arrival.median()
    )
    assert found.second_source is None


@pytest.mark.parametrize(
    ("name", "shares"),
    [
        ("Ebola", (0, 20 / 98)),
        ("Ebola", (0, 45 / 98)),
        pytest.param("Ebola", (45 / 98,), marks=pytest.mark.xfail(reason="too sure this late")),
        ("Seals", (100 / 268,)),
        ("COVID-19", (0, 5 / 66)),
        ("COVID-19", (21 / 66,)),
        ("COVID-19", (35 / 66,)),
        ("Lanternfly", (0.4,)),
        ("Measles", (0,)),
    ],
)
def test_part_of_a_record_has_a_set_that_holds_the_origin(data, name, shares):
    assert NAMED[name].origin in located(data, NAMED[name], *shares).credible_sites()
