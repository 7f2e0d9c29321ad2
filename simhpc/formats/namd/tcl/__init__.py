"""The part of Tcl in which NAMD configurations are written."""
