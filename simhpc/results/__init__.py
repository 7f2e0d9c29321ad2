"""What simhpc stores: result folders and checkpoints, and the guard on the files that a command writes."""
