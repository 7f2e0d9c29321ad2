"""The problem, as LULESH's options give it, and what its code costs."""

from pydantic import Field

from simhpc import Description, Seconds


class Settings(Description):
    problem_size: int = Field(30, ge=1, le=250, description="Elements along an edge of each rank's cube (-s)")
    iterations: int = Field(9_999_999, ge=1, description="The most cycles; the run ends sooner with its blast (-i)")
    num_regions: int = Field(11, ge=1, le=200, description="Regions of different materials (-r)")
    region_cost: int = Field(1, ge=0, le=1000, description="Further evaluations of a dearer material's state (-c)")
    region_balance: int = Field(1, ge=0, le=4, description="The power by which the regions' sizes differ (-b)")
    flop_share: float = Field(0.1, ge=1e-6, le=1, description="Share of the core's peak that the code reaches")
    loop_overhead: Seconds = Field(2e-6, description="Time to enter a threaded loop, even with one thread")
