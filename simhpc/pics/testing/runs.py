"""Made-up runs of a parallel program, healthy or with one planted fault, whose measurements all fit together."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from simhpc.errors import check_known
from simhpc.pics.metrics import Summary, summarize
from simhpc.pics.window import Entries, Objects, Window
from simhpc.text import count, duration, percent, size

FAULTS = (
    "overloaded_pe",
    "long_task",
    "few_objects",
    "tiny_tasks",
    "tiny_messages",
    "hot_receiver",
    "large_messages",
    "latency",
    "cache_misses",
    "memory_bound",
)
BANDWIDTH = 1e9  # bytes a second into each PE
MOST_LOST = 0.04  # of a healthy run's work, to overhead and transfers
TINY_BYTES = 16
LEAST_PES = 8  # among which one task or receiver stands out from the mean, or only some have an object


@dataclass(frozen=True)
class Run:
    """Objects that work, receive messages and then wait for each other. A fault is on the last PE, or on all."""

    pes: int = 2
    objects: int = 1  # on each PE
    tasks: int = 1  # of an object in a step
    seconds: float = 1e-3  # of a task
    messages: int = 0  # that an object receives in a step
    nbytes: int = 1000  # of a message
    fault: str | None = None
    severity: int = 2  # about how many times too much there is of what is wrong
    cost: float = 1e-6  # the overhead of a task, and of a message
    spread: float = 0.0  # the share by which the first PE is slower than the last
    miss_rate: float = 0.01
    external: float = 0.0  # the share of the bytes that come from other nodes
    pics_class: int = 0
    steps: int = 1

    def __post_init__(self) -> None:
        check_known("fault", [self.fault] if self.fault else [], FAULTS)

    def __str__(self) -> str:
        step, values = self._step, self.summary().values
        work = f"{count(round(step.tasks[0]), 'task')} of {duration(step.load[0] / step.tasks[0])}"
        if self.pics_class:
            work += f" in class {self.pics_class}"
        if step.messages[0]:
            work += f" and receives {count(round(step.messages[0]), 'message')} of {size(step.nbytes)}"
        objects = count(len(step.pe), "object")
        busy, idle = (percent(values[f"AVG_{name}Percentage"]) for name in ("Utilization", "Idle"))
        return (
            f"The run has {count(self.pes, 'PE')} and {objects}. In a step, each object runs {work}.{step.story} "
            f"The PEs are {busy} busy and {idle} idle."
        )

    def window(self) -> Window:
        step, steps = self._step, self.steps

        def on_pes(values: NDArray) -> NDArray:
            return np.bincount(step.pe, values, self.pes) * steps

        def most_on_pes(values: NDArray[np.float64]) -> NDArray[np.float64]:
            most = np.zeros(self.pes)
            np.maximum.at(most, step.pe, values)
            return most

        busy, tasks, received = on_pes(step.load), on_pes(step.tasks), on_pes(step.messages)
        overhead, transfer = self.cost * (tasks + received), received * step.nbytes / BANDWIDTH
        wall = (busy + overhead + transfer).max() + step.waiting * steps
        sent = received.sum() * on_pes(np.ones(len(step.pe))) / (len(step.pe) * steps)
        entries = Entries(tasks, busy, most_on_pes(step.longest), 0, overhead)
        sizes = np.where(received > 0, step.nbytes, 0)
        return Window(
            wall=wall,
            busy=busy,
            idle=np.maximum(wall - busy - overhead, 0),
            steps=steps,
            entries=entries,
            entries_1=entries if self.pics_class == 1 else None,
            entries_2=entries if self.pics_class == 2 else None,
            objects=Objects(step.pe, step.load * steps, step.messages * steps, step.messages * step.nbytes * steps),
            messages_received=received,
            bytes_received=received * step.nbytes,
            messages_sent=sent,
            bytes_sent=sent * step.nbytes,
            external_bytes=received * step.nbytes * step.external,
            largest_message=sizes,
            smallest_message=sizes,
            message_time=self.cost * received,
            link_busy=transfer.max() * step.external,
            cache_misses=busy * 1e9 * step.miss_rate,
            cache_accesses=busy * 1e9,
            app_time=busy,
            critical_path=most_on_pes(step.load) * steps,
        )

    def summary(self) -> Summary:
        """That of its window, with what the counters of the network and the memory would add."""
        return self._summary

    @cached_property
    def _summary(self) -> Summary:
        summary = summarize(self.window())
        counters = {
            "AVG_BusiestQueueShare": summary["AVG_BusiestLinkShare"],
            "AVG_BusiestMemoryShare": self._step.memory,
        }
        return replace(summary, values={**summary.values, **counters})

    @cached_property
    def _step(self) -> "_Step":
        used = max(self.pes // self.severity, 1) if self.fault == "few_objects" else self.pes
        pe = np.repeat(np.arange(used), 1 if self.fault == "few_objects" else self.objects)
        longest = self.seconds * (1 + self.spread * (1 - pe / max(used - 1, 1)))
        tasks, messages = np.full(len(pe), float(self.tasks)), np.full(len(pe), float(self.messages))
        step = _Step(pe, longest * self.tasks, longest, tasks, messages, self.nbytes, self.external, self.miss_rate)
        self._plant(step)
        return step

    def _plant(self, step: "_Step") -> None:
        severity, of_object = self.severity, self.seconds * self.tasks
        of_pe = of_object * self.objects
        match self.fault:
            case "overloaded_pe":
                last = step.pe == self.pes - 1
                step.load[last] *= severity
                step.longest[last] *= severity
                step.story = f" But on PE {self.pes - 1} the tasks take {severity} times as long."
            case "long_task":
                step.load[-1] += severity * of_pe - step.longest[-1]
                step.longest[-1] = severity * of_pe
                step.story = f" But one task on PE {self.pes - 1} takes {duration(severity * of_pe)}."
            case "few_objects":
                step.story = " The other PEs have nothing to do."
            case "tiny_tasks":
                step.tasks[:] = math.ceil(of_object * severity / (4 * self.cost))
                step.longest = step.load / step.tasks
                step.story = f" Scheduling a task takes {duration(self.cost)}."
            case "tiny_messages":
                step.messages[:], step.nbytes = math.ceil(of_object * severity / (4 * self.cost)), TINY_BYTES
                step.story = f" Receiving a message takes {duration(self.cost)}."
            case "hot_receiver":
                step.nbytes = min(self.nbytes, 1000)  # so that it is the PE that can't keep up, and not its link
                step.messages[-1] = math.ceil(of_pe * severity / self.cost)
                step.story = f" But one object on PE {self.pes - 1} receives {step.messages[-1]:,.0f} messages."
            case "large_messages":
                step.messages[:], step.external = max(self.messages, 1), 1.0
                step.nbytes = math.ceil(of_object * severity * BANDWIDTH / step.messages[0])
                step.story = f" They come over links of {size(BANDWIDTH)}/s."
            case "latency":
                step.messages[:], step.waiting = max(self.messages, 1), of_pe * severity / 4
                step.story = f" Every PE then waits {duration(step.waiting)} for a message."
            case "cache_misses" | "memory_bound":
                step.miss_rate = min(0.1 * severity, 0.9)
                step.story = f" {step.miss_rate:.0%} of the accesses miss the cache."
                if self.fault == "memory_bound":
                    step.memory = 0.95
                    step.story += f" The memory is in use for {step.memory:.0%} of the time."


@dataclass
class _Step:
    """The arrays have a value for each object."""

    pe: NDArray[np.int64]
    load: NDArray[np.float64]
    longest: NDArray[np.float64]
    tasks: NDArray[np.float64]
    messages: NDArray[np.float64]
    nbytes: int
    external: float
    miss_rate: float
    memory: float = 0.2  # the share of the time for which it is in use
    waiting: float = 0.0  # seconds of every PE
    story: str = ""  # of the fault


@st.composite
def runs(draw: st.DrawFn, fault: str | Iterable[str | None] | None = (None, *FAULTS)) -> Run:
    """With this `fault`, or one of these. None stands for a healthy run, whose PEs are over 93% busy."""
    planted = draw(st.sampled_from([fault] if fault is None or isinstance(fault, str) else list(fault)))
    least = LEAST_PES if planted in ("long_task", "hot_receiver", "few_objects") else 2
    run = Run(
        pes=draw(st.sampled_from([pes for pes in (2, 3, 4, 8, 16, 64, 256) if pes >= least])),
        objects=draw(st.sampled_from([1, 2, 4, 8, 32])),
        tasks=draw(st.sampled_from([1, 2, 10, 100])),
        seconds=draw(st.sampled_from([1e-3, 1e-4, 1e-2, 0.1, 1.0])),
        messages=draw(st.sampled_from([0, 1, 2, 6, 26, 100])),
        nbytes=draw(st.sampled_from([1000, 8, 100, 10**4, 10**5, 10**6])),
        fault=planted,
        severity=draw(st.sampled_from([2, 3, 5, 10, 30])),
        cost=draw(st.sampled_from([1e-6, 5e-6])),
        spread=draw(st.sampled_from([0.0, 0.01, 0.03])),
        miss_rate=draw(st.sampled_from([0.01, 0.0, 0.05])),
        external=draw(st.sampled_from([0.0, 0.5, 1.0])),
        pics_class=draw(st.integers(0, 2)),
        steps=draw(st.sampled_from([1, 10, 400])),
    )
    # Apart from the fault, the tasks must be long enough to hide all else.
    lost = run.cost * (run.tasks + run.messages) + run.messages * run.nbytes / BANDWIDTH
    return replace(run, seconds=max(run.seconds, 10 ** math.ceil(math.log10(lost / MOST_LOST / run.tasks))))


def windows(fault: str | Iterable[str | None] | None = (None, *FAULTS)) -> st.SearchStrategy[Window]:
    """What a runtime measures of `runs(fault)`."""
    return runs(fault).map(Run.window)
