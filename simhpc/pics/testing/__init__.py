"""Property tests for your own decision tree, tuner or balancer, and the Hypothesis strategies behind them.

See docs/reference/testing.md.
"""

from importlib.util import find_spec

if not find_spec("hypothesis"):
    raise ModuleNotFoundError(
        "simhpc.pics.testing needs Hypothesis; install simhpc's extra `testing`, or `pip install hypothesis`",
        name="hypothesis",
    )

from simhpc.pics.testing.balancer_rules import check_balancer, loads
from simhpc.pics.testing.checks import CheckFailed, CheckResult, Defect
from simhpc.pics.testing.fuzzing import arbitrary_windows, trees
from simhpc.pics.testing.landscapes import Landscape, control_points, objectives
from simhpc.pics.testing.runs import FAULTS, Run, runs, windows
from simhpc.pics.testing.tree_rules import check_tree
from simhpc.pics.testing.tuner_rules import check_tuner

__all__ = [
    "FAULTS",
    "CheckFailed",
    "CheckResult",
    "Defect",
    "Landscape",
    "Run",
    "arbitrary_windows",
    "check_balancer",
    "check_tree",
    "check_tuner",
    "control_points",
    "loads",
    "objectives",
    "runs",
    "trees",
    "windows",
]
