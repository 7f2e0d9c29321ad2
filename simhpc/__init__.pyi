# The verbs.
from .studies.analyze import analyze as analyze
from .studies.calibrate import calibrate as calibrate
from .studies.export import export as export
from .studies.fit import fit as fit
from .studies.objective import objective as objective
from .studies.predict import predict as predict
from .studies.rerun import rerun as rerun
from .studies.run import run as run
from .studies.steer import steer as steer
from .studies.sweep import sweep as sweep
from .studies.validate import validate as validate

# isort: split
# A workload's settings and control points.
from .checking import Description as Description
from .errors import InputError as InputError
from .pics import ControlPoint as ControlPoint
from .units import Bytes as Bytes
from .units import Seconds as Seconds

# isort: split
# Work for the node model.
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

# isort: split
# MPI programs.
from .program.mpi import Comm as Comm

# isort: split
# Message-driven programs.
from .program.objects import Chares as Chares

__version__: str
