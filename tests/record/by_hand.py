"""Recordings that are written call by call, with exact times."""

import numpy as np

from simhpc.formats.recording import (
    MESSAGE,
    Communicator,
    Family,
    Frame,
    RankTables,
    Recording,
    Site,
    Transfer,
    blank_calls,
)


class Rank:
    def __init__(self, rank, sites):
        self.rank, self._sites = rank, sites
        self._calls, self._messages, self._blocks = [], [], []
        self._compute = 0.0

    def work(self, seconds):
        self._compute += seconds

    def call(self, name, family=Family.LOCAL, at="main:1", **columns):
        """`at` is the stack, as in "main:3/solve:10"."""
        row = blank_calls(1)
        site = Site(f"MPI_{name}", tuple(Frame(*frame.rsplit(":", 1)) for frame in at.split("/")))
        columns |= {"site": self._sites.setdefault(site, len(self._sites)), "family": family, "compute": self._compute}
        for column, value in columns.items():
            row[column] = value
        self._calls.append(row)
        self._compute = 0.0
        return row

    def post(self, name, peer, nbytes, tag=0, communicator=0, at="main:1"):
        row, message = len(self._calls), np.zeros(1, MESSAGE)
        self.call(name, Family.POINT_TO_POINT, at)
        transfer = Transfer.RECEIVE if "ecv" in name else Transfer.BUFFERED_SEND if name == "Bsend" else Transfer.SEND
        message[0] = row, -1 if name[0] == "I" else row, transfer, communicator, peer, tag, nbytes, 0, False, False
        self._messages.append(message)
        return message

    def collective(self, name, nbytes=0, communicator=0, blocks=None, **columns):
        if blocks is not None:
            columns["blocks"] = len(self._blocks)
            self._blocks += list(blocks)
        columns |= {"nbytes": nbytes, "communicator": communicator, "completed": len(self._calls)}
        return self.call(name, Family.COLLECTIVE, **columns)

    def wait(self, *requests):
        for request in requests:
            request["completed"] = len(self._calls)
        self.call("Wait" if len(requests) == 1 else "Waitall", Family.COMPLETION)

    def tables(self):
        messages = np.concatenate([np.zeros(0, MESSAGE), *self._messages])
        return RankTables(np.concatenate(self._calls), messages, np.array(self._blocks, np.int64))


def recording_of(program, ranks, communicators=()):
    """`program` is called for each `Rank`. The `communicators` are lists of members, with numbers from 1."""
    sites, by_rank = {}, []
    for number in range(ranks):
        rank = Rank(number, sites)
        rank.call("Init")
        program(rank)
        rank.call("Finalize")
        by_rank.append(rank.tables())
    members = [Communicator(np.array(each, np.int32)) for each in (range(ranks), *communicators)]
    return Recording(by_rank, list(sites), members, processor="an abacus")
