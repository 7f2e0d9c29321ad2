"""Read-only copies of data that many objects ask for, after ChaNGa's tree pieces (Sun's thesis, Figure 9.4).

Each PE has one piece of a tree. In every step the few hot pieces refresh their mirrors, and then each piece walks its
own part and asks hot pieces, or their mirrors, for theirs.
"""

from functools import partial

import numpy as np
from pydantic import Field

from simhpc import Bytes, Chares, ControlPoint, Description, Entry, InputError, Program, Runtime, Seconds

STEPS = 2
MAX_MIRRORS = 32  # that steering tries
HEADER_BYTES = 64
IN_FLIGHT = ("mirrors",)


class Settings(Description):
    mirrors: int = Field(0, ge=0, le=1024, description="Copies of each hot piece on other PEs")
    hot_share: float = Field(1 / 128, gt=0, le=1, description="Share of the pieces that are hot; at least one is")
    walk: Seconds = Field(1.0, description="Time that a piece works on its own part in a step")
    requests: int = Field(2, ge=1, le=10_000, description="Batches of requests that a piece sends in a step")
    service: Seconds = Field(4e-3, description="Time to answer one batch")
    reply_bytes: Bytes = Field(16 << 10, lt=1 << 40, description="Size of the answer")
    pack: Seconds = Field(40e-3, description="Time that a hot piece takes to pack one copy")
    copy_bytes: Bytes = Field(4 << 20, lt=1 << 40, description="Size of a copy")


def resolve(settings: Settings, pes: int) -> Settings:
    if settings.mirrors >= pes:
        raise InputError(f"mirrors={settings.mirrors} needs over {settings.mirrors} cores; use at most {pes - 1}")
    return settings


def control_points(settings: Settings, pes: int) -> list[ControlPoint]:
    most = max(min(MAX_MIRRORS, pes - 1), settings.mirrors)
    return [ControlPoint("mirrors", settings.mirrors, 0, most, effect="REPLICA")]


def charm(runtime: Runtime, settings: Settings) -> None:
    pieces = runtime.chares("piece", runtime.pes)
    for window, current in enumerate(runtime.windows(settings)):
        runtime.check_memory(runtime.pes * (6 + 2 * current.requests), runtime.pes * (6 + 3 * current.requests))
        tree = MirroredTree(pieces, current, runtime.seed)
        if window and current.mirrors:
            runtime.run(partial(tree.copy, name="create"), 1, timed=False, stage="reconfiguring")
        runtime.run(tree.step, runtime.steps(STEPS))


class MirroredTree:
    def __init__(self, pieces: Chares, settings: Settings, seed: int) -> None:
        self.pieces, self.settings = pieces, settings
        count = len(pieces)
        holders = settings.mirrors + 1
        hot = max(1, round(count * settings.hot_share))
        self.hot = np.arange(hot) * count // hot
        # A row for each hot piece: itself, then its mirrors, spread over the PEs up to the next hot piece.
        places = (self.hot[:, None] + np.arange(holders) * max(count // hot // holders, 1)) % count
        self.holders = Chares("tree nodes", pieces.pe[places.ravel()])
        self.requester = np.repeat(np.arange(count), settings.requests)
        # The requests are shared evenly among the hot pieces, and each piece's among its holders.
        turn, owner = np.divmod(np.random.default_rng(seed).permutation(len(self.requester)), hot)
        self.server = owner * holders + turn % holders

    def copy(self, program: Program, name: str = "refresh") -> tuple[Entry, Entry]:
        """Each hot piece sends its nodes to its mirrors and waits for them. Returns the first and last entry."""
        settings = self.settings
        begin = program.entry(self.pieces, "build", owner=self.hot)
        ready = program.entry(self.pieces, "mirrors ready", owner=self.hot)
        program.after(begin, ready)
        if settings.mirrors:
            mirrors = np.flatnonzero(np.arange(len(self.holders)) % (settings.mirrors + 1))
            owners = mirrors // (settings.mirrors + 1)
            pack = program.entry(self.pieces, "pack", settings.pack, owner=self.hot[owners])
            install = program.entry(self.holders, name, owner=mirrors)
            program.after(begin, pack, owners, None)
            program.deliver(pack, install, np.arange(len(mirrors)), nbytes=HEADER_BYTES + settings.copy_bytes)
            program.send(install, ready, None, owners, nbytes=HEADER_BYTES)
        return begin, ready

    def step(self, program: Program) -> None:
        settings = self.settings
        main = Chares("main", np.array([0]))
        start, release = program.entry(main, "start step"), program.entry(main, "start walk")
        begin, ready = self.copy(program)
        program.multicast(start, begin, nbytes=HEADER_BYTES)
        program.reduce(ready, release, nbytes=HEADER_BYTES)

        ask = program.entry(self.pieces, "ask")
        walk = program.entry(self.pieces, "walk", settings.walk, priority=1)
        serve = program.entry(self.holders, "serve", settings.service, owner=self.server)
        finish = program.entry(self.pieces, "finish")
        program.multicast(release, ask, nbytes=HEADER_BYTES)
        program.after(ask, walk)
        program.after(walk, finish)
        program.deliver(ask, serve, self.requester, nbytes=HEADER_BYTES)
        program.send(serve, finish, None, self.requester, nbytes=HEADER_BYTES + settings.reply_bytes)
        program.reduce(finish, start, nbytes=HEADER_BYTES, later=1)
