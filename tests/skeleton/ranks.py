"""Programs in plain Python that each rank runs for itself, recorded without MPI. Their call sites are their lines."""

import sys
from collections import Counter

import numpy as np

from simhpc.formats.recording import (
    CALL,
    MESSAGE,
    NONE,
    Communicator,
    Family,
    Frame,
    RankTables,
    Recording,
    Site,
    Transfer,
)
from simhpc.program.mpi_record import Collective, Compute, Send, walk

NULL = NONE
ROOM = 2**40  # of every receive


class Process:
    def __init__(self, rank, size, n, sites, teams):
        self.rank, self.size, self.n, self._sites, self._teams = rank, size, n, sites, teams
        self._calls, self._messages, self._blocks, self._seconds = [], [], [], 0.0

    def work(self, seconds):
        self._seconds += seconds

    def call(self, name, family=Family.LOCAL, **columns):
        frame, frames = sys._getframe(), []
        while frame.f_code.co_name != "record":
            if frame.f_code.co_filename != __file__:
                frames.insert(0, Frame(frame.f_code.co_name, f"program.py:{frame.f_lineno}"))
            frame = frame.f_back
        site = self._sites.setdefault(Site(f"MPI_{name}", tuple(frames)), len(self._sites))
        row = dict.fromkeys(CALL.names, NONE) | {"site": site, "family": family, "thread": 0, "repeats": 1}
        self._calls.append(row | {"compute": self._seconds, "nbytes": 0} | columns)
        self._seconds = 0.0
        return self._calls[-1]

    def _message(self, transfer, peer, nbytes, tag, blocks, is_wildcard=False):
        row = len(self._calls) - 1
        values = row, row if blocks else NONE, transfer, 0, peer, tag, nbytes, nbytes, is_wildcard, False
        self._messages.append(dict(zip(MESSAGE.names, values, strict=True)))
        return self._messages[-1]

    def send(self, peer, nbytes, tag=0, name="Send"):
        self.call(name, Family.POINT_TO_POINT)
        transfer = Transfer.BUFFERED_SEND if name == "Bsend" else Transfer.SEND
        return self._message(transfer, peer, nbytes, tag, blocks=name != "Isend")

    def recv(self, peer, tag=0, name="Recv", is_wildcard=False):
        self.call(name, Family.POINT_TO_POINT)
        return self._message(Transfer.RECEIVE, peer, ROOM, tag, name != "Irecv", is_wildcard)

    def isend(self, peer, nbytes, tag=0):
        return self.send(peer, nbytes, tag, "Isend")

    def irecv(self, peer, tag=0):
        return self.recv(peer, tag, "Irecv")

    def sendrecv(self, dest, nbytes, source):
        self.recv(source, name="Sendrecv")
        self._message(Transfer.SEND, dest, nbytes, 0, blocks=True)

    def wait(self, *requests, name="Wait"):
        for request in requests:
            request["completed"] = len(self._calls)
        self.call(name, Family.COMPLETION)

    def waitall(self, requests):
        self.wait(*requests, name="Waitall")

    def collective(self, name, nbytes=0, root=NONE, team=0, blocks=()):
        first = len(self._blocks) if len(blocks) else NONE
        self._blocks += list(blocks)
        completed = NONE if name.startswith("I") else len(self._calls)
        columns = {"nbytes": nbytes + sum(blocks), "root": root, "communicator": team, "blocks": first}
        return self.call(name, Family.COLLECTIVE, completed=completed, **columns)

    def split(self, color):
        """`color` is a function of the rank."""
        members = tuple(rank for rank in range(self.size) if color(rank) == color(self.rank))
        made = NONE if color(self.rank) is None else self._teams.setdefault(members, len(self._teams))
        self.call("Comm_split", Family.CONSTRUCTOR, communicator=0, made=made)
        return made

    def tables(self):
        calls, messages = (
            np.array([tuple(row[name] for name in dtype.names) for row in rows], dtype)
            for rows, dtype in ((self._calls, CALL), (self._messages, MESSAGE))
        )
        return RankTables(calls, messages, np.array(self._blocks, np.int64))


def record(program, ranks, size=None):
    sites, teams, by_rank = {}, {tuple(range(ranks)): 0}, []
    for rank in range(ranks):
        process = Process(rank, ranks, size, sites, teams)
        process.call("Init")
        program(process)
        process.call("Finalize")
        by_rank.append(process.tables())
    communicators = [Communicator(np.array(members, np.int32)) for members in teams]
    return Recording(by_rank, list(sites), communicators, size=size and float(size))


def recorded_traffic(recording):
    """How often each rank sends each size to each peer, and calls a collective with each size among so many ranks."""
    traffic = Counter()
    for rank, (calls, messages, _) in enumerate(recording.by_rank):
        sent = messages[(messages["transfer"] < Transfer.RECEIVE) & (messages["peer"] != NONE)]
        traffic.update((rank, peer, nbytes) for peer, nbytes in sent[["peer", "nbytes"]].tolist())
        for site, team, nbytes, root in calls[calls["family"] == Family.COLLECTIVE][
            ["site", "communicator", "nbytes", "root"]
        ].tolist():
            members = recording.communicators[team].members
            traffic[rank, recording.sites[site].call, nbytes, int(members[max(root, 0)]), len(members)] += 1
    return traffic


def predicted_traffic(program):
    traffic = Counter()
    for operation, _, times in walk(program.main):
        if isinstance(operation, Send):
            for key in zip(operation.ranks.tolist(), operation.peer.tolist(), operation.nbytes.tolist(), strict=True):
                traffic[key] += times
        elif isinstance(operation, Collective) and not operation.call.startswith("MPI_Comm"):
            sizes = operation.sent if np.ndim(operation.nbytes) else operation.nbytes
            sizes = np.broadcast_to(sizes, operation.members.size).reshape(operation.members.shape)
            for members, own in zip(operation.members.tolist(), sizes.tolist(), strict=True):
                for rank, nbytes in zip(members, own, strict=True):
                    traffic[rank, operation.call, nbytes, members[operation.root], len(members)] += times
    return traffic


def recorded_seconds(recording):
    return np.array([own.calls["compute"].sum() for own in recording.by_rank])


def predicted_seconds(program):
    seconds = np.zeros(program.size)
    for operation, _, times in walk(program.main):
        if isinstance(operation, Compute):
            seconds[operation.ranks] += operation.seconds * operation.times * times
    return seconds
