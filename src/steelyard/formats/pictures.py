"""Read a picture to show to a model."""

import base64
from pathlib import Path

from steelyard.records.errors import InputError
from steelyard.records.messages import Image

LARGEST_PICTURE = 20 * 2**20

_SIGNATURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"RIFF": "image/webp"}


def read_picture(path: Path, place: str) -> Image:
    """Only a file that is a picture is ever sent, whatever a data file names."""
    try:
        if path.stat().st_size > LARGEST_PICTURE or not path.is_file():
            raise InputError(f"{place}: {path} is not a file of at most {LARGEST_PICTURE // 2**20} MB.")
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"{place}: cannot read the picture {path}: {getattr(error, 'strerror', error)}.") from error
    kind = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    if kind is None or (kind == "image/webp" and data[8:12] != b"WEBP"):
        raise InputError(f"{place}: {path} is not a PNG, JPEG, GIF or WebP picture.")
    return Image(base64.b64encode(data).decode(), kind)
