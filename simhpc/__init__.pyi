# isort: skip_file

# The verbs.
from .studies.analyze import analyze as analyze
from .studies.calibrate import calibrate as calibrate
from .studies.compare import compare_tuners as compare_tuners
from .studies.export import export as export
from .studies.fit import fit as fit
from .studies.objective import objective as objective
from .studies.predict import predict as predict
from .studies.record import record as record
from .studies.rerun import rerun as rerun
from .studies.run import run as run
from .studies.skeleton import skeleton as skeleton
from .studies.steer import steer as steer
from .studies.sweep import sweep as sweep
from .studies.validate import validate as validate

# Everything below is what workloads are written with. The shipped ones use nothing else.

# Settings, control points, and the errors for bad input.
from .checking import Description as Description
from .errors import InputError as InputError
from .errors import check_known as check_known
from .pics import ControlPoint as ControlPoint
from .units import Bytes as Bytes
from .units import Seconds as Seconds

# The machine, and the work that its node model turns into time.
from .machine.description import Machine as Machine
from .machine.work import COLD as COLD
from .machine.work import Access as Access
from .machine.work import Buckets as Buckets
from .machine.work import Gather as Gather
from .machine.work import Loop as Loop
from .machine.work import Mode as Mode
from .machine.work import Size as Size
from .machine.work import Stencil as Stencil
from .machine.work import Stream as Stream
from .machine.work import Strided as Strided
from .machine.work import Work as Work

# MPI programs: `mpi(comm, settings)`.
from .program.mpi import Comm as Comm
from .program.mpi.patterns import ProcessGrid as ProcessGrid
from .program.mpi.patterns import block as block
from .program.mpi.patterns import imbalance as imbalance
from .program.mpi.patterns import iterations as iterations
from .program.mpi.patterns import log2 as log2
from .program.mpi.irregular import irregular_exchange as irregular_exchange
from .program.mpi.grid import dims_create as dims_create

# Message-driven programs: `charm(runtime, settings)`.
from .program.objects import Chares as Chares
from .program.objects import Codec as Codec
from .program.objects import Entry as Entry
from .program.objects import Program as Program
from .runtime.charm import Runtime as Runtime
from .runtime.charm.segment import Segment as Segment

# Placing objects and their data on PEs.
from .program.bisection import bisection_order as bisection_order
from .runtime.charm.placement import data_copies as data_copies
from .runtime.charm.placement import partition as partition

# Reading NAMD's files, and writing a tuned copy of a configuration.
from .files import write_atomic as write_atomic
from .formats.namd import read_namd as read_namd
from .formats.namd.input import NamdInput as NamdInput
from .formats.namd.write import config_inputs as config_inputs
from .formats.namd.write import rewrite_config as rewrite_config
from .results.outputs import check_outputs as check_outputs

__version__: str
