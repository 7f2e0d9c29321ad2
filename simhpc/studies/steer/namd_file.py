"""Steering a user's NAMD file: only what NAMD has a keyword for, so that a tuned copy gives the reported time."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simhpc.case import Case, lower_keys
from simhpc.case.application import NAMD
from simhpc.case.workload import Workload
from simhpc.errors import InputError
from simhpc.studies.steer.space import Strategy, make_space


def _is_namd_file(workload: Workload) -> bool:
    return workload.app.name == NAMD and workload.path is not None and workload.path.suffix.lower() != ".toml"


def namd_source(workload: Workload) -> Path:
    """The user's NAMD file that a workload was read from."""
    if not (_is_namd_file(workload) and workload.path):
        raise InputError(
            f"--write-config copies a NAMD configuration, and {workload.name} is none; steer your own file"
        )
    return workload.path


def held_points(case: Case, strategy: Strategy) -> list[str]:
    """The control points that stay off, unless the user turns them on or gives them a strategy."""
    if not _is_namd_file(case.workload):
        return []
    from simhpc.apps.namd.inputs import COMPRESSION

    named = {} if isinstance(strategy, str) else lower_keys(strategy)
    return [name for name in COMPRESSION if name not in named and not getattr(case.settings, name)]


def check_before_search(case: Case, fixed: Mapping[str, Any], strategy: Strategy) -> None:
    """Refuse now if the search could end at settings that no copy of the file can have."""
    from simhpc.apps.namd.inputs import check_writable

    space = make_space(case, [*fixed, *held_points(case, strategy)], strategy)
    # Whatever a keyword says now, one end of its range changes it.
    for end in ({}, *({point.name: point.grid[index] for point in space.points} for index in (0, -1))):
        settings: Any = case.changed(end).settings
        check_writable(namd_source(case.workload), settings, case.cores)
