from dataclasses import replace

import numpy as np

from simhpc.pics import Entries, Objects, Window, diagnose
from simhpc.pics.diagnosis import joint_advice
from simhpc.pics.testing import Run


def program(fault=None, severity=2):
    """512 objects on 64 PEs, where each task and message costs 5 µs of overhead."""
    run = Run(pes=64, objects=8, tasks=2, messages=4, nbytes=4000, cost=5e-6, fault=fault, severity=severity)
    return replace(run.window(), entry_names=["relax"], object_names=lambda number: f"block[{number}]")


def advice(diagnosis):
    return [str(one) for one in diagnosis.solutions]


def test_a_healthy_program_gets_no_advice():
    diagnosis = diagnose(program())
    assert (diagnosis.good, advice(diagnosis), diagnosis.lines()[-1]) == (True, [], "No advice: no problem found.")


def test_an_overloaded_pe_is_named():
    diagnosis = diagnose(program("overloaded_pe"))
    assert advice(diagnosis) == ["UP LDBFREQUENCY"]
    assert diagnosis.finding("Load_Imbalance").pe == 63
    assert "(PE 63) works 32 ms a step, 1.97 times" in diagnosis.finding("Load_Imbalance").text


def test_a_long_task_is_named():
    diagnosis = diagnose(program("long_task", 3))
    assert advice(diagnosis)[0] == "Down GRAINSIZE"
    assert "(relax on PE 63) lasts 48 ms" in diagnosis.finding("Long_Entry").text
    assert (diagnosis.finding("Long_Object").object, diagnosis.finding("Long_Object").label) == (511, "block[511]")


def test_tiny_tasks_are_to_be_merged():
    diagnosis = diagnose(program("tiny_tasks"))
    assert advice(diagnosis) == ["UP GRAINSIZE"]
    assert diagnosis.finding("Small_Entry").text == "The mean task lasts 10 µs (below 60 µs)."


def test_tiny_messages_are_to_be_combined():
    diagnosis = diagnose(program("tiny_messages"))
    assert advice(diagnosis)[:2] == ["UP AGGREGATION", "UP MESSAGESIZE"]
    assert not diagnosis.finding("Small_Entry")


def test_a_hot_receiver_is_named():
    diagnosis = diagnose(program("hot_receiver"))
    assert advice(diagnosis)[0] == "UP REPLICA"
    assert (diagnosis.finding("Hot_Receiver").pe, diagnosis.finding("Hot_Object").object) == (63, 511)


def test_overhead_is_judged_per_class_when_idle_time_hides_it():
    short = np.where(np.arange(2048) < 568, 6e-3, 0.0)
    short[7] = 12e-3
    pme = Entries(np.full(2048, 30), 30 * 10e-6, 10e-6, overhead=30 * 15e-6)
    busy = short + pme.time
    window = Window(
        *(17e-3, busy, 17e-3 - busy - pme.overhead),
        entries_1=Entries(short > 0, short, short, overhead=0),
        entries_2=pme,
        class_names=("short-range", "PME"),
    )
    diagnosis = diagnose(window)
    assert not diagnosis.finding("High_Overhead")
    assert {"Down GRAINSIZE_1", "UP GRAINSIZE_2"} <= set(advice(diagnosis))
    assert "60.0% of the time spent on PME tasks" in diagnosis.finding("High_Overhead_2").text


def test_the_drawing_marks_the_path_to_the_advice():
    causes = diagnose(program("tiny_tasks")).to_json()["trees"][0]
    fired = [(edge["parent"], edge["child"]) for edge in causes["edges"] if edge["fired"]]
    assert fired == [("Root", "High_Overhead"), ("High_Overhead", "Small_Entry"), ("Small_Entry", "Coarsen")]
    assert {edge["child"] for edge in causes["edges"]} | {"Root"} == {node["name"] for node in causes["nodes"]}


def test_the_phase_with_more_time_at_stake_wins_a_conflict():
    def long_task(seconds):
        return diagnose(Window(seconds, [seconds, 0], [0, seconds], entries=Entries([1, 0], longest=[seconds, 0])))

    tiny_tasks = diagnose(program("tiny_tasks"))
    grain = [
        next(one.direction for one in joint_advice([tiny_tasks, long_task(seconds)]) if one.effect == "GRAINSIZE")
        for seconds in (1e-3, 1.0)
    ]
    assert grain == [1, -1]


def test_unused_pes_make_no_receiver_hot():
    pair = np.isin(np.arange(256), (0, 255))
    assert not diagnose(Window(1, pair * 0.1, 0.9, messages_received=pair)).finding("Hot_Receiver")


def test_ranks_are_not_told_to_migrate():
    ranks = Window(1, [0.7, 0.95], [0.28, 0.03], objects=Objects([0, 1], [0.7, 0.95]))
    assert "Divide the work more evenly" in diagnose(ranks).lines()[-1]
