"""Pairing sends with receives as MPI does: in order, for each sender, receiver, tag and communicator."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.program.mpi_record import ALL, Match, Post, Ranks, Receive, Request, Send, index, positions

FITTING = -1  # the size of a receive that takes that of its message, until it has been paired


@dataclass
class Matcher:
    """The open messages of one loop body. Each table says which ranks of a post still lack a partner, or a wait."""

    unmatched: dict[Post, NDArray[np.bool_]] = field(default_factory=dict)
    unwaited: dict[Request, NDArray[np.bool_]] = field(default_factory=dict)
    requests: set[Request] = field(default_factory=set)

    def start(self, request: Request) -> None:
        self.requests.add(request)
        if len(request.ranks):
            self.unwaited[request] = np.ones(len(request.ranks), bool)

    def post(self, post: Post) -> None:
        self.start(post)
        if not len(post.ranks):
            return
        others = [other for other in self.unmatched if type(other) is not type(post) and other.context == post.context]
        self.unmatched[post] = np.ones(len(post.ranks), bool)
        for other in others:
            send, receive = (post, other) if isinstance(post, Send) else (other, post)
            assert isinstance(send, Send) and isinstance(receive, Receive)
            self._pair(send, receive)
            if post not in self.unmatched:
                break

    def _pair(self, send: Send, receive: Receive) -> None:
        # For each sender, where its peer is among the receiving ranks. It fits if that rank names it in turn.
        place = np.minimum(positions(receive.ranks, send.peer), len(receive.ranks) - 1)
        fits = self.unmatched[send] & (receive.peer[place] == send.ranks)
        if not fits.any():
            return
        fits &= self.unmatched[receive][place] & (receive.ranks[place] == send.peer) & (receive.tag[place] == send.tag)
        if not fits.any():
            return
        if receive.nbytes[place[np.argmax(fits)]] == FITTING:
            receive.nbytes[place[fits]] = send.nbytes[fits]
        if len(too_long := np.flatnonzero(fits & (send.nbytes > receive.nbytes[place]))):
            first = too_long[0]
            raise InputError(
                f"a message is longer than its receive: {_describe(send, first)}, "
                f"but {_describe(receive, place[first])}; make the sizes agree"
            )
        match = Match(send, receive, ALL if fits.all() else np.flatnonzero(fits))
        for post, matched in (send, match.which), (receive, place[match.which]):
            post.matches.append(match)
            self.unmatched[post][matched] = False
            if not self.unmatched[post].any():
                del self.unmatched[post]

    def wait(self, post: Request, waiting: NDArray[np.bool_]) -> Ranks:
        """The ranks among `waiting` whose request this wait completes."""
        if post not in self.requests:
            raise InputError(
                f"the request of {post.call} at {post.line} is waited for in another loop or timed region; "
                "wait for it where it starts"
            )
        if post not in self.unwaited:
            return post.ranks[:0]
        done = self.unwaited[post] & waiting[index(post.ranks)]
        self.unwaited[post] &= ~done
        if not self.unwaited[post].any():
            del self.unwaited[post]
        return post.ranks if done.all() else post.ranks[done]

    def check_closed(self, when: str) -> None:
        if self.unmatched:
            post, open_ranks = next(iter(self.unmatched.items()))
            first = int(np.argmax(open_ranks))
            lacking = "receive" if isinstance(post, Send) else "send"
            raise InputError(
                f"{_describe(post, first)}, and no {lacking} matches it {when}{self._nearest(post, first)}; "
                "make the peers, tags and communicators agree"
            )
        if self.unwaited:
            request, open_ranks = next(iter(self.unwaited.items()))
            raise InputError(f"{_describe(request, int(np.argmax(open_ranks)))}, and has not waited for it {when}")

    def _nearest(self, post: Post, entry: int) -> str:
        """The open counterpart that was most likely meant."""
        candidates = []
        for other, open_ranks in self.unmatched.items():
            if type(other) is not type(post):
                is_named, names_it = other.ranks == post.peer[entry], other.peer == post.ranks[entry]
                likeness = np.select([~open_ranks, is_named & names_it, is_named, names_it], [0, 4, 3, 2], 1)
                candidates.append((likeness.max(), other, int(np.argmax(likeness))))
        if not candidates:
            return ""
        _, other, place = max(candidates, key=lambda candidate: candidate[0])
        return f": {_describe(other, place)}" + (" on another communicator" if other.context != post.context else "")


def _describe(post: Request, entry: int) -> str:
    if not isinstance(post, Post):
        return f"rank {post.ranks[entry]} starts {post.call} at {post.line}"
    verb, way = ("sends", "to") if isinstance(post, Send) else ("receives", "from")
    size = "" if post.nbytes[entry] == FITTING else f" {post.nbytes[entry]:,} B"
    return (
        f"rank {post.ranks[entry]} {verb}{size} {way} rank {post.peer[entry]} "
        f"with tag {post.tag[entry]} ({post.call} at {post.line})"
    )
