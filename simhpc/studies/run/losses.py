"""The diagnosis of an MPI program in MPI's words: where its ranks' time is lost, and what to try."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from simhpc.machine.description import Machine
from simhpc.results.explanation import SMALLEST_LOSS, path_text
from simhpc.runtime.causes import BEFORE
from simhpc.runtime.mpi.explaining import AT_THE_END
from simhpc.runtime.profile import DELAYS, Profile
from simhpc.studies.run.observe import time_shares
from simhpc.studies.run.usage import Usage
from simhpc.text import count, number, percent, size

Json = dict[str, Any]
LATE = {
    "late_sender": "for late senders",
    "late_receiver": "for late receivers",
    "collective": "for the last rank to enter a collective",
}
MEMORY_BOUND = 0.85  # the share of its time for which a memory is then in use
NAMED = 0.2  # of a loss, for a second place or cause to be named
MOST_NAMED = 3  # ranks or regions
_ELSEWHERE = "Put ranks that exchange much on the same node or nearby ones (--set mapping=...)"
_SPREAD = "Run fewer ranks on each node (--set ranks_per_node=...), or send less within it."
_LESS_CONTENTION = {
    "link": f"{_ELSEWHERE}, or spread the sends over time.",
    "adapter": f"{_ELSEWHERE}, run fewer ranks on each node, or send less.",
    "copy": "Let fewer ranks send to one rank at once, as a collective's tree does.",
}


class Loss(NamedTuple):
    cause: str  # a wait state, "overhead" or "memory"
    share: float  # of the ranks' time
    text: str
    advice: str


def losses_of(profile: Profile, explanation: Json, usage: Usage, machine: Machine) -> list[Loss]:
    """The largest first. Work that is bound by memory is no loss of POP's, and comes last."""
    found = [
        _late_ranks(explanation),
        _transfer(explanation, profile, machine),
        _contention(explanation, usage),
        _overhead(explanation, profile, machine),
    ]
    losses = sorted((loss for loss in found if loss), key=lambda loss: -loss.share)
    if usage.balanced_memory > MEMORY_BOUND:
        text = f"The work itself waits for memory, which is in use for {percent(usage.share('memory'))} of the time."
        advice = "Reuse data while it is in the caches, or run fewer ranks on each node."
        losses.append(Loss("memory", time_shares(profile)["utilization"], text, advice))
    return losses


def _in_calls(explanation: Json, state: str) -> list[Json]:
    """The calls that have this wait state, those with the most first."""
    calls = (call for call in explanation["wait_states"] if call[state] and tuple(call["path"]) != AT_THE_END)
    return sorted(calls, key=lambda call: -call[state])


def _where(explanation: Json, state: str) -> str:
    total = explanation["waiting"][state]
    first, *others = sorted(explanation["wait_states"], key=lambda call: -call[state])

    def place(call: Json) -> str:
        return "after their last call" if tuple(call["path"]) == AT_THE_END else f"in {path_text(call['path'])}"

    if first[state] > 0.995 * total:
        return place(first)
    named = [first, *(call for call in others[:1] if call[state] >= NAMED * total)]
    return "of which " + " and ".join(f"{call[state] / total:.0%} is {place(call)}" for call in named)


def _late_ranks(explanation: Json) -> Loss | None:
    waiting = explanation["waiting"]
    if (share := sum(waiting[state] for state in LATE)) < SMALLEST_LOSS:
        return None
    first, *others = sorted(LATE, key=lambda state: -waiting[state])
    if not (others := [state for state in others if waiting[state] >= SMALLEST_LOSS / 2]):
        text = f"Ranks wait {LATE[first]} for {percent(waiting[first])} of their time, {_where(explanation, first)}."
    else:
        each = (f"{percent(waiting[state])} {LATE[state]}, {_where(explanation, state)}" for state in [first, *others])
        text = f"Ranks wait for each other for {percent(share)} of their time: {'; '.join(each)}."
    why, advice = _why_late(explanation) if explanation["delays"]["regions"] else ("", "")
    if waiting["late_receiver"] >= NAMED * share and _in_calls(explanation, "late_receiver"):
        advice += (
            " A message above the eager limit can't leave until its receive is posted, so call MPI_Irecv before the"
            " work, or send with MPI_Isend and wait later."
        )
    return Loss(first, share, f"{text} {why}".strip(), advice.strip())


def _why_late(explanation: Json) -> tuple[str, str]:
    """The main causes of the waiting for late ranks, and what to try."""
    regions = explanation["delays"]["regions"]
    totals = {delay: sum(region[delay] for region in regions) for delay in DELAYS}
    main = [delay for delay in sorted(DELAYS, key=lambda delay: -totals[delay]) if totals[delay]]
    sentences, advice = [], []
    for delay in main[:1] + [delay for delay in main[1:] if totals[delay] >= NAMED * sum(totals.values())]:
        why, cure = _because(explanation, delay)
        sentences.append(f"{totals[delay] / sum(totals.values()):.0%} is because {why}")
        advice.append(cure)
    return f"Of this waiting, {'; '.join(sentences)}.", " ".join(advice)


def _because(explanation: Json, delay: str) -> tuple[str, str]:
    regions, efficiency = explanation["delays"]["regions"], explanation["efficiency"]
    regions = sorted((region for region in regions if region[delay]), key=lambda region: -region[delay])
    if tuple(regions[0]["path"]) == BEFORE:
        return "the ranks start the timed part at different times", "Put a barrier before the timer starts."
    shares = np.cumsum([region[delay] for region in regions])
    needed = int(np.searchsorted(shares, (1 - NAMED) * shares[-1])) + 1
    paths, leaves = [region["path"] for region in regions], Counter(region["path"][-1] for region in regions)
    is_clear = {path[-1] for path in paths if leaves[path[-1]] == 1 and delay != "messages"}
    named = [path[-1] if path[-1] in is_clear else path_text(path) for path in paths[: min(needed, MOST_NAMED)]]
    names = _listed(named + ([count(needed - len(named), "other")] if needed > len(named) else []))
    if delay == "messages":
        return (
            f"the late ranks were themselves held up by the messages of {names}",
            "Make those messages quicker, which shortens this wait too.",
        )
    if delay == "variation":
        return (
            f"the time of {names} varies from call to call, by jitter or the machine's noise",
            "Synchronize less often, or overlap the wait with work, as MPI_Iallreduce and MPI_Irecv allow.",
        )
    if delay == "dependence":
        return (
            f"a rank can't start {names} until others have done theirs, as in a pipeline",
            "Pass on smaller pieces sooner, or arrange the ranks so that fewer stand in one chain.",
        )
    why = f"{_late_ones(explanation['delays'])} more to do than the others in {names}"
    losses = 1 / efficiency["load_balance"] - 1, 1 / efficiency["serialization"] - 1
    if losses[0] < NAMED * losses[1]:
        why += ", though their total work is more even, so that they take turns"
        return why, "Balance each phase by itself, or let the phases overlap by synchronizing less."
    return why, "Share that work more evenly; --set perfect_balance=true shows the most that this could gain."


def _late_ones(delays: Json) -> str:
    """With its verb, as in "rank 3 has"."""
    late = delays["late_ranks"]
    names = _listed([f"{row['rank']:,}" for row in delays["ranks"][: min(late, MOST_NAMED)]])
    if late > MOST_NAMED:
        return f"some ranks, such as {names}, have"
    return f"rank {names} has" if late == 1 else f"ranks {names} have"


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _transfer(explanation: Json, profile: Profile, machine: Machine) -> Loss | None:
    if (share := explanation["waiting"]["transfer"]) < SMALLEST_LOSS:
        return None
    text = f"Ranks wait for messages in transit for {percent(share)} of their time, {_where(explanation, 'transfer')}."
    path = next((tuple(call["path"]) for call in _in_calls(explanation, "transfer")), ())
    nbytes, is_collective = _mean_size(profile, path), bool(path) and _is_collective(path[-1])
    messages = f"The messages of {path[-1]} have" if path else "They have"
    what = f"{path[-1]} is given" if is_collective else messages
    if _is_short(nbytes, machine):
        text += f" {what} {size(nbytes) if nbytes else 'no data'} in the mean, so latency decides."
        advice = "Combine several calls into one" if is_collective else "Combine messages that go to the same rank"
    else:
        text += f" {what} {size(nbytes)} in the mean, so bandwidth decides."
        advice = "Send less data"
    overlap = "its non-blocking form" if is_collective else "MPI_Isend and MPI_Irecv"
    return Loss("transfer", share, text, f"{advice}, or use {overlap} and do other work before the wait.")


def _is_collective(call: str) -> bool:
    return not any(word in call.lower() for word in ("send", "recv", "start", "wait", "test", "probe"))


def _mean_size(profile: Profile, path: tuple[str, ...]) -> float:
    """The bytes of a call. For a receive or a wait, those of the sends in the nearest region that has any."""
    rows = [row for row in profile.call_rows if row["calls"]]
    if path and _is_collective(path[-1]):
        return next((row["bytes_sent"] / row["calls"] for row in rows if row["path"] == path), 0.0)
    # A wait may be for a non-blocking collective too.
    sends = [row for row in rows if row["bytes_sent"] and re.match("MPI_I|.*(send|start)", row["path"][-1], re.I)]
    for depth in range(len(path) - 1, -1, -1):
        if near := [row for row in sends if row["path"][:depth] == path[:depth]]:
            return float(sum(row["bytes_sent"] for row in near) / sum(row["calls"] for row in near))
    return 0.0


def _is_short(nbytes: float, machine: Machine) -> bool:
    """Whether a message between nodes takes less time for its bytes than for being a message at all."""
    network, mpi = machine.network, machine.mpi
    each_s = mpi.send_overhead + network.latency + 2 * network.hop_latency + mpi.receive_overhead
    return nbytes < each_s * min(network.link_payload_bandwidth, network.injection_bandwidth)


def _contention(explanation: Json, usage: Usage) -> Loss | None:
    if (share := explanation["waiting"]["contention"]) < SMALLEST_LOSS:
        return None
    text = (
        f"Ranks wait for messages that queue behind others for {percent(share)} of their time, "
        f"{_where(explanation, 'contention')}."
    )
    if not (queue := next((resource for resource in usage.resources if resource.kind != "memory"), None)):
        return Loss("contention", share, text, "Send fewer messages at once.")
    text += f" The busiest queue is {queue.name}, in use for {percent(queue.share)} of the time."
    return Loss("contention", share, text, _LESS_CONTENTION.get(queue.kind, _SPREAD))


def _overhead(explanation: Json, profile: Profile, machine: Machine) -> Loss | None:
    if (share := time_shares(profile)["overhead"]) < SMALLEST_LOSS:
        return None
    window = profile.window
    text = f"MPI's own work of sending, receiving and copying takes {percent(share)} of the ranks' time."
    if calls := [part["path"] for part in explanation["critical_path"]["parts"] if part["part"] == "overhead"]:
        text += f" On the critical path, the most is for the messages of {path_text(calls[0])}."
    if not (messages := float(np.sum(np.asarray(window.messages_sent)))):
        return Loss("overhead", share, text, "Make fewer calls, by combining several into one.")
    nbytes, each = float(np.sum(np.asarray(window.bytes_sent))) / messages, messages / window.pes / window.steps
    sent = f"{number(each)} message{'' if each == 1 else 's'}{' a step' if window.steps > 1 else ''}"
    text += f" In the mean a rank sends {sent}, of {size(nbytes) if nbytes else '0 B'}."
    advice = "Send fewer and longer messages." if _is_short(nbytes, machine) else "Send less data."
    return Loss("overhead", share, text, advice)
