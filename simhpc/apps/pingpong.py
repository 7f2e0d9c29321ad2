"""A message goes from the first rank to the last and back, once in each step."""

from pydantic import Field

from simhpc import Bytes, Comm, Description, InputError


class Settings(Description):
    bytes: Bytes = Field(8, lt=1 << 40, description="Size of the message")


def resolve(settings: Settings, pes: int) -> Settings:
    if pes < 2:
        raise InputError(f"--cores {pes}: pingpong needs at least 2")
    return settings


def mpi(comm: Comm, settings: Settings) -> None:
    last = comm.size - 1
    with comm.steps(100):
        for source, dest in (0, last), (last, 0):
            comm.send(dest, settings.bytes, where=comm.rank == source)
            comm.recv(source, settings.bytes, where=comm.rank == dest)
