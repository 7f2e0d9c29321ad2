"""Placement, load balancers, stepping a program on a machine, and profiles."""
