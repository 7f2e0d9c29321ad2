import math
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simhpc.errors import InputError
from simhpc.pics import Entries, Groups, Objects, Record, Window, summarize
from simhpc.pics.fields import FIELDS
from simhpc.pics.metrics import record
from simhpc.pics.testing import arbitrary_windows, windows

ROUND = Window(
    wall=10,
    busy=[4, 8],
    idle=[5, 0],
    steps=2,
    entries=Entries([10, 30], longest=[1.5, 2], longest_id=[0, 1]),
    entries_1=Entries([0, 20], [0, 6], [0, 2], [0, 1]),
    objects=Objects(pe=[0, 0, 1], load=[1, 3, 8], messages=[2, 10, 0], bytes=[100, 500, 0]),
    messages_received=[12, 0],
    bytes_received=[600, 0],
    cache_misses=[1, 29],
    cache_accesses=[100, 200],
    largest_message=[80, 0],
    smallest_message=[20, 0],
    entry_names=["integrate", "forces"],
)


def test_fields_match_values_worked_out_by_hand():
    summary = summarize(ROUND)
    expected = {
        "AVG_TotalTime": 20,
        "AVG_IdlePercentage": 0.25,
        "AVG_OverheadPercentage": 0.15,
        "AVG_UtilizationPercentage": 0.6,
        "AVG_EntryMethodDuration": 0.3,
        "AVG_NumInvocations": 10,
        "AVG_NumInvocations_1": 5,
        "AVG_LoadPerPE": 3,
        "AVG_LoadPerObject": 2,
        "AVG_NumObjectsPerPE": 1.5,
        "AVG_BytesPerMsg": 50,
        "AVG_CacheMissRate": 0.1,
        "AVG_OverheadShare_1": (4 / 3) / (4 / 3 + 6),
        "MAX_OverheadPercentage": 0.2,
        "MAX_LoadPerPE": 4,
        "MAX_LoadPE": 1,
        "MAX_NumMsgsPerObject": 5,
        "MAX_NumMsgObjID": 1,
        "MAX_EntryMethodDuration": 1.5,  # the entry of 2 s is in class 1
        "MAX_EntryMethodDuration_1": 2,
        "MAX_BytesPerMsg": 80,
        "MIN_BytesPerMsg": 20,
        "MinIdlePE": 1,
        "MaxEntryPE": 0,
    }
    assert {name: summary[name] for name in expected} == pytest.approx(expected)
    assert summary.labels["MAX_EntryMethodDuration_1"] == "forces"
    assert summary.step_time == 5
    assert math.isnan(summary["AVG_EntryMethodDuration_2"])


def test_field_names_are_those_of_a_real_file(data):
    lines = (data / "pics" / "output.0.pics").read_text().splitlines()
    assert tuple(line.split()[1] for line in lines[3:82]) == FIELDS


@given(arbitrary_windows() | windows(), st.randoms(use_true_random=False))
def test_records_merge_alike_in_any_order_and_grouping(window, rng):
    records = Groups(window.pes, rng.randint(1, window.pes)).records(window)
    while len(records) > 1:
        rng.shuffle(records)
        count = rng.randint(2, len(records))
        records = [reduce(Record.merge, records[:count]), *records[count:]]
    assert records[0].extremes == record(window).extremes
    assert records[0].sums == pytest.approx(record(window).sums)


@given(arbitrary_windows() | windows())
def test_fractions_stay_in_range_and_sum_to_one(window):
    values = summarize(window).values
    assert all(0 <= value <= 1 for name, value in values.items() if "Percentage" in name or "Share" in name)
    assert sum(values[f"AVG_{name}Percentage"] for name in ("Idle", "Overhead", "Utilization")) == pytest.approx(1)


@pytest.mark.parametrize(
    ("window", "message"),
    [
        (Window(1, [0.5], [0.1], steps=0), "one step"),
        (Window(1, [0.5, math.nan], 0.1), "not finite"),
        (Window(1, [0.5, 500], 0.1), "PE 1.*units"),
        (Window(1, [0.5, 0.5], [0.1] * 3), "idle has shape"),
    ],
)
def test_impossible_measurements_are_refused(window, message):
    with pytest.raises(InputError, match=message):
        summarize(window)


def test_each_group_merges_up_a_binary_tree():
    groups = Groups(7, 4)
    assert groups.parents().tolist() == [-1, 0, 0, 1, -1, 4, 4]


def test_partial_collection_sees_only_the_first_group():
    window = Window(1, np.array([0.2, 0.2, 0.2, 0.9]), 0.1)
    assert [group.summary()["MAX_LoadPE"] for group in Groups(4, 2).records(window)] == [0, 3]
    assert Groups(4, 2).summary(window)["MAX_LoadPerPE"] == 0.9
    assert Groups(4, 2, "partial").summary(window)["MAX_LoadPerPE"] == 0.2
    assert len(Groups(4, 2, "partial").parents()) == 2
