import numpy as np

from simhpc.pics import Entries, Objects, Window, diagnose
from simhpc.pics.diagnosis import joint_advice

PES, PER_PE = 64, 8


def program(tasks=2, load=2e-3, messages=4, size=4000, plant=None):
    """A step of objects with a barrier after it, where each task and message costs 5 µs of overhead."""
    pe = np.arange(PES * PER_PE) // PER_PE
    load, tasks, messages = (np.full(len(pe), float(value)) for value in (load, tasks, messages))
    if plant:
        plant(pe, load, tasks, messages)
    busy, count, received = (np.bincount(pe, weights) for weights in (load, tasks, messages))
    used = busy + 5e-6 * (count + received)
    each = (load / tasks).reshape(PES, PER_PE)
    return Window(
        *(used.max(), busy, used.max() - used),
        entries=Entries(count, longest=each.max(axis=1), longest_id=each.argmax(axis=1)),
        objects=Objects(pe, load, messages, messages * size),
        messages_received=received,
        bytes_received=received * size,
        cache_misses=2,
        cache_accesses=100,
        entry_names=[f"method{number}" for number in range(PER_PE)],
        object_names=lambda number: f"block[{number}]",
    )


def advice(diagnosis):
    return [str(one) for one in diagnosis.solutions]


def test_a_healthy_program_gets_no_advice():
    diagnosis = diagnose(program())
    assert (diagnosis.good, advice(diagnosis), diagnosis.lines()[-1]) == (True, [], "No advice: no problem found.")


def test_an_overloaded_pe_is_named():
    def plant(pe, load, tasks, messages):
        load[pe == 17] *= 2

    diagnosis = diagnose(program(plant=plant))
    assert advice(diagnosis) == ["UP LDBFREQUENCY"]
    assert diagnosis.finding("Load_Imbalance").pe == 17
    assert "(PE 17) works 32 ms a step, 1.97 times" in diagnosis.finding("Load_Imbalance").text


def test_a_long_task_is_named():
    def plant(pe, load, tasks, messages):
        load[43], tasks[43] = 0.05, 1

    diagnosis = diagnose(program(plant=plant))
    assert advice(diagnosis)[0] == "Down GRAINSIZE"
    assert "(method3 on PE 5) lasts 50 ms" in diagnosis.finding("Long_Entry").text
    assert (diagnosis.finding("Long_Object").object, diagnosis.finding("Long_Object").label) == (43, "block[43]")


def test_tiny_tasks_are_to_be_merged():
    diagnosis = diagnose(program(tasks=200))
    assert advice(diagnosis) == ["UP GRAINSIZE"]
    assert diagnosis.finding("Small_Entry").text == "The mean task lasts 10 µs (below 60 µs)."


def test_tiny_messages_are_to_be_combined():
    diagnosis = diagnose(program(messages=200, size=16))
    assert advice(diagnosis)[:2] == ["UP AGGREGATION", "UP MESSAGESIZE"]
    assert not diagnosis.finding("Small_Entry")


def test_a_hot_receiver_is_named():
    def plant(pe, load, tasks, messages):
        messages[100] = 3000

    diagnosis = diagnose(program(plant=plant))
    assert advice(diagnosis)[0] == "UP REPLICA"
    assert (diagnosis.finding("Hot_Receiver").pe, diagnosis.finding("Hot_Object").object) == (12, 100)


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
    causes = diagnose(program(tasks=200)).to_json()["trees"][0]
    fired = [(edge["parent"], edge["child"]) for edge in causes["edges"] if edge["fired"]]
    assert fired == [("Root", "High_Overhead"), ("High_Overhead", "Small_Entry"), ("Small_Entry", "Coarsen")]
    assert {edge["child"] for edge in causes["edges"]} | {"Root"} == {node["name"] for node in causes["nodes"]}


def test_the_phase_with_more_time_at_stake_wins_a_conflict():
    def long_task(seconds):
        return diagnose(Window(seconds, [seconds, 0], [0, seconds], entries=Entries([1, 0], longest=[seconds, 0])))

    tiny_tasks = diagnose(program(tasks=200))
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
