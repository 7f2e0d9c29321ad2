"""Running a program on a machine: the job, the MPI and Charm++ runtimes, and the profile that they return."""
