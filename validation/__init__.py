"""Measured tables, and the studies that compare simhpc with them."""
