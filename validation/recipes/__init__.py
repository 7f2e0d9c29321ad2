"""How the shipped constants were calibrated: which constants, on which measurements, by which runs.

    python -m simhpc.validation.recipes NAME

It repeats the fits with the solver of `simhpc calibrate`, and prints each shipped value beside the refitted one. It
changes no file. Each fit holds all other constants at their shipped values.
"""
