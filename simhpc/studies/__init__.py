"""Where the simulator, PICS and the fitter meet: runs, steering, sweeps, validation and calibration."""
