"""GOAL, the schedule language of LogGOPSim (Hoefler, Schneider and Lumsdaine, 2010). See docs/reference/traces.md."""
