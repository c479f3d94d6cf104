"""Run, compare and audit language models, and say what the evidence supports.

The public API is the list of names in `__init__.pyi`. It is read on first use, so that `--help` starts quickly.
"""

__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    import lazy_loader

    load, _, names = lazy_loader.attach_stub(__name__, __file__)
    return globals().setdefault(name, names if name == "__all__" else load(name))


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))  # type: ignore[call-overload]
