"""The compiled event loop and its SimPy reference."""
