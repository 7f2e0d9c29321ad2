"""Studies of the NAS Parallel Benchmarks."""
