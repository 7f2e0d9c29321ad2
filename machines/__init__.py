"""The shipped machine descriptions."""
