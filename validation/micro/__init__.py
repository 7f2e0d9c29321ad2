"""Studies of microbenchmarks, with a module for each kind of network."""

from simhpc.validation.micro import bluegene, infiniband, omnipath

STUDIES = [*bluegene.STUDIES, *infiniband.STUDIES, *omnipath.STUDIES]
