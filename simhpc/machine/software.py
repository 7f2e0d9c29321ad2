"""What the communication software of a machine costs: its MPI library and its Charm++ runtime."""

from pydantic import Field

from simhpc.checking import Description
from simhpc.units import Bandwidth, Bytes, Seconds


class Mpi(Description):
    send_overhead: Seconds = Field(description="Core time to send a short message to another node")
    receive_overhead: Seconds = Field(description="Core time to match and receive it")
    short_limit: Bytes = Field(description="Largest message that travels in its header")
    eager_overhead: Seconds = Field(description="Further core time at each end for a longer message")
    eager_limit: Bytes = Field(description="Largest message sent without waiting for the receiver")
    rendezvous_overhead: Seconds = Field(description="Further core time at each end for a rendezvous")
    copy_bandwidth: Bandwidth = Field(description="Rate at which a core copies eager data to or from a buffer")
    local_overhead: Seconds = Field(description="Core time at each end of a message within a node")
    local_eager_limit: Bytes = Field(description="The eager limit within a node")


class Charm(Description):
    send_overhead: Seconds = Field(description="Core time to send a message to another PE")
    receive_overhead: Seconds = Field(description="Core time to take a message from another PE into the queue")
    task_overhead: Seconds = Field(description="Core time to schedule one entry method")
    copy_bandwidth: Bandwidth = Field(description="Rate at which a core packs or unpacks a message")
    eager_limit: Bytes = Field(description="A larger message to another node waits for a handshake")


class Namd(Description):
    flop_share: float = Field(ge=1e-6, le=1, description="Share of a core's peak that this machine's NAMD build reaches")
