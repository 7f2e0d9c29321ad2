"""The task graph, and the two ways to write one: MPI ranks and message-driven objects."""
