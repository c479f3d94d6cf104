"""Task data from a Hugging Face dataset: `hf:NAME`, `hf:NAME:SPLIT` or `hf:NAME:CONFIG:SPLIT`."""

from pathlib import Path
from typing import Any

from steelyard.records.errors import InputError, import_extra, listing

PREFIX = "hf:"


def read_dataset(address: str, folder: Path) -> list[tuple[str, dict[str, Any]]]:
    """Each row with its place. NAME is a dataset on the Hub, or a dataset's folder relative to `folder`."""
    name, *parts = address.removeprefix(PREFIX).removeprefix("//datasets/").split(":")
    if not name or len(parts) > 2:
        raise InputError(f"Write a dataset as hf:NAME, hf:NAME:SPLIT or hf:NAME:CONFIG:SPLIT, not {address!r}.")
    config, split = [None, None, *parts][-2:]
    datasets = import_extra("datasets", extra="hub", purpose="Reading a Hugging Face dataset")
    local = folder / Path(name).expanduser()
    try:
        if (local / "dataset_dict.json").is_file() or (local / "state.json").is_file():
            loaded = datasets.load_from_disk(str(local))
        else:
            loaded = datasets.load_dataset(str(local) if local.is_dir() else name, config or None, split=split or None)
    except Exception as error:  # the library has no common class for its errors
        raise InputError(f"Cannot load the dataset {address}: {' '.join(str(error).split())[:400]}") from error
    if isinstance(loaded, dict):
        split = split or (next(iter(loaded)) if len(loaded) == 1 else "test")
        if split not in loaded:
            raise InputError(f"{address} has no split {split!r}. End it with a colon and one of {listing(loaded)}.")
        loaded = loaded[split]
    return [(f"{address}, row {number}", row) for number, row in enumerate(loaded.to_list(), 1)]
