from pathlib import Path

import pytest

import simhpc

RING = Path(__file__).parent / "fixtures" / "faulty.py"


def diagnosis(fault):
    return simhpc.run(RING, machine="bgq", cores=32, settings={"fault": fault}).diagnosis


def test_a_healthy_simulated_program_gets_no_advice():
    assert diagnosis("none").solutions == ()


@pytest.mark.parametrize(
    ("fault", "condition", "pe", "label", "advice"),
    [
        ("overloaded_pe", "Load_Imbalance", 11, None, "UP LDBFREQUENCY"),
        ("long_task", "Long_Entry", 5, "block::work", "Down GRAINSIZE"),
        ("long_task", "Long_Object", 5, "block[43]", "Down GRAINSIZE"),
        ("tiny_tasks", "Small_Entry", None, None, "UP GRAINSIZE"),
        ("tiny_messages", "Small_Message", None, None, "UP AGGREGATION"),
        ("hot_receiver", "Hot_Object", 12, "block[100]", "UP REPLICA"),
    ],
)
def test_a_fault_planted_in_a_simulated_program_is_named(fault, condition, pe, label, advice):
    found = diagnosis(fault)
    assert (found.finding(condition).pe, found.finding(condition).label) == (pe, label)
    assert advice in map(str, found.solutions)
