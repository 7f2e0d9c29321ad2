"""simhpc: a supercomputer on a laptop.

`__init__.pyi` lists the public names. Each is imported on first use, so that `simhpc --help` and the fitter don't pay
for Numba.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
