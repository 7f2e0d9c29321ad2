"""A NAMD-like workload: NAMD 2.10's decomposition, messages and balancers, with no physics."""
