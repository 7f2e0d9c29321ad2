"""Extra-P's input files."""
