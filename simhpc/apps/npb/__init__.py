"""The NAS Parallel Benchmarks 3.4.1 (MPI), with their decompositions, phases and function names."""
