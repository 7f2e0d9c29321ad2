"""PICS: measure a parallel program, diagnose it with decision trees, and steer its control points.

After Yanhua Sun's PhD thesis (Illinois, 2015). It sees only what a real runtime could measure.
`__init__.pyi` lists the public names. Each is imported on first use, so that a plain run doesn't load the tuners.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
