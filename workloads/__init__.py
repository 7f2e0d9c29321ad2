"""The shipped workload presets."""
