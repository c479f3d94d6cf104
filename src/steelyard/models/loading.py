"""Load weights without transformers drawing over our progress bar."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def quiet_loading(transformers: Any) -> Iterator[None]:
    logging = transformers.utils.logging
    showed_progress = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if showed_progress:
            logging.enable_progress_bar()
