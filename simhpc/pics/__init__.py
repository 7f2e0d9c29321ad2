"""PICS: measure a parallel program, diagnose it with decision trees, and steer its control points.

After Yanhua Sun's PhD thesis (Illinois, 2015). It sees only what a real runtime could measure.
"""

from simhpc.pics.balancing import Loads
from simhpc.pics.baselines import OptunaSearch, RandomSearch
from simhpc.pics.diagnosis import Diagnosis, diagnose
from simhpc.pics.groups import Groups
from simhpc.pics.metrics import RECORD_BYTES, Record, Summary, summarize
from simhpc.pics.period import balancing_period
from simhpc.pics.points import ControlPoint
from simhpc.pics.protocol import Decision, Driver, Outcome, Problem, TunerError
from simhpc.pics.session import Session
from simhpc.pics.tree import Tree, load_trees, parse_tree
from simhpc.pics.tuner import Tuner
from simhpc.pics.window import Entries, Objects, Window

__all__ = [
    "RECORD_BYTES",
    "ControlPoint",
    "Decision",
    "Diagnosis",
    "Driver",
    "Entries",
    "Groups",
    "Loads",
    "Objects",
    "OptunaSearch",
    "Outcome",
    "Problem",
    "RandomSearch",
    "Record",
    "Session",
    "Summary",
    "Tree",
    "Tuner",
    "TunerError",
    "Window",
    "balancing_period",
    "diagnose",
    "load_trees",
    "parse_tree",
    "summarize",
]
