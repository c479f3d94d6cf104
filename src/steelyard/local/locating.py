"""Find a model's files, and a name for exactly those weights, without loading them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steelyard.records.errors import InputError
from steelyard.records.jsonio import digest

_MODEL, _ADAPTER = "config.json", "adapter_config.json"


@dataclass(frozen=True)
class Location:
    """A folder or a name on the hub. `version` changes with its files, and an adapter has a `base`."""

    name: str
    revision: str | None = None
    version: str = ""
    is_encoder_decoder: bool = False
    base: "Location | None" = None

    @property
    def identity(self) -> dict[str, Any]:
        # Earlier releases loaded only the decoder of a model such as BART, so their replies must not be used.
        found = {"base": self.base and self.base.identity, "encoder_decoder": self.is_encoder_decoder}
        return {"revision": self.version} | {name: value for name, value in found.items() if value}


def locate(name: str, revision: str | None, folder: Path, adapter: str = "") -> Location:
    """`folder` is searched after the working directory. With `adapter`, this is the base of that one."""
    label = f"{name}, the base model of hf/{adapter}," if adapter else f"hf/{name}"
    kinds = (_MODEL,) if adapter else (_MODEL, _ADAPTER)
    places = (place / kind for place in (Path(name).expanduser(), folder / name) for kind in kinds)
    if file := next((path for path in places if path.is_file()), None):
        files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(file.parent.iterdir())]
        name, revision, version = str(file.parent), None, digest(files).hex()
    else:
        file = _download(name, revision, kinds, label)
        version = file.parent.name
    try:
        config = dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot read {file}: {error}.") from error
    if file.name == _MODEL:
        return Location(name, revision, version, bool(config.get("is_encoder_decoder")))
    if not (base := config.get("base_model_name_or_path")):
        raise InputError(f"{file} does not name the adapter's base model. Set its base_model_name_or_path.")
    return Location(name, revision, version, base=locate(base, config.get("revision"), folder, name))


def _download(name: str, revision: str | None, kinds: tuple[str, ...], label: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        try:
            return Path(hf_hub_download(name, kinds[0], revision=revision))
        except EntryNotFoundError:
            return Path(hf_hub_download(name, kinds[-1], revision=revision))
    except Exception as error:
        raise InputError(
            f"{label} is neither a folder with a config.json nor a model that the hub serves "
            f"({type(error).__name__}). Check its name, your connection and your access."
        ) from error
