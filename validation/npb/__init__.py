"""Studies of the NAS Parallel Benchmarks."""

from simhpc.validation.npb import counts, times

STUDIES = [*counts.STUDIES, *times.STUDIES]
