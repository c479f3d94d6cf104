"""Run, compare and audit language models, and say what the evidence supports.

The public API is the list of names in `__init__.pyi`. They load on first use, so that importing this is quick.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
