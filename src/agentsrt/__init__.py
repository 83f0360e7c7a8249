"""Durable AI agents in Python.

`__init__.pyi` lists every name that a program may rely on. Each is imported on first use, so a
program loads only the parts that it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
