"""The installed lm-eval, kept quiet, seeded as its own command seeds it, and spared work that it repeats."""

import io
import logging
import random
import sys
import unicodedata
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache, lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.records.errors import InputError

RELEASE = "0.4.13"
FEWSHOT_SEED = 1234
# lm-eval's latest warnings, which would otherwise be printed.
WARNINGS: deque[logging.LogRecord] = deque(maxlen=10)


class _Keeper(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        WARNINGS.append(record)


def is_installed() -> bool:
    try:
        return version("lm_eval") == RELEASE
    except PackageNotFoundError:
        return False


@cache
def prepare() -> None:
    if not is_installed():
        raise InputError(f"lm-eval: tasks need lm-eval {RELEASE}. Install it with: pip install 'steelyard[lm-eval]'")
    from lm_eval import utils
    from lm_eval.api import task

    logging.getLogger("lm_eval").addHandler(_Keeper(logging.WARNING))
    # It would compile a template again for every document, and draw a progress bar for every task.
    utils.env.from_string = lru_cache(maxsize=256)(utils.env.from_string)
    task.tqdm = lambda steps, **_: steps


def cache_folder() -> Path:
    prepare()
    from platformdirs import user_cache_path

    return user_cache_path("steelyard") / f"lm-eval-{RELEASE}"


@contextmanager
def as_lm_eval() -> Iterator[None]:
    """Tasks print, and draw from the global generators. The caller's generators are left as they were."""
    states = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(1234)
    if "langdetect" in sys.modules:  # IFEval's; unseeded, it can score one reply in two ways
        sys.modules["langdetect"].DetectorFactory.seed = 0
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def shorten_filters(task: Any) -> None:
    """Some filters search all of Unicode for punctuation whenever they are applied, which here is for each reply."""
    for make in (make for ensemble in getattr(task, "_filters", ()) for make in ensemble.filters):
        apply = getattr(getattr(make, "func", make), "apply", None)
        if apply and apply.__module__.startswith("lm_eval.") and "maxunicode" in apply.__code__.co_names:
            apply.__globals__["range"] = lambda *ends: _punctuation() if ends == (sys.maxunicode,) else range(*ends)


@cache
def _punctuation() -> Iterable[int]:
    return [code for code in range(sys.maxunicode) if unicodedata.category(chr(code)).startswith("P")]
