from itertools import permutations

from monitor.web.incident_timeline import place_in_timeline


def test_entries_within_one_second_stand_in_the_order_in_which_they_happened():
    story = [
        {"kind": "opened", "at": 100.1},
        {"kind": "worse", "at": 100.3},
        {"kind": "limit", "at": 100.6},
        {"kind": "proved", "at": 100.6},
        {"kind": "notice", "at": 100},
        {"kind": "closed", "at": 101.2},
    ]
    for shuffled in permutations(story):
        assert sorted(shuffled, key=place_in_timeline) == story
