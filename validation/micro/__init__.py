"""Studies of microbenchmarks, with a module for each kind of network."""
