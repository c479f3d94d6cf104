"""What the machine offers: devices, memory and threads. Importing this does not import torch."""

from contextlib import suppress
from pathlib import Path
from typing import Any

# Larger batches gain little on a CPU, and other programs need memory too.
_ENOUGH_BYTES = 6 * 2**30
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def choose_device(given: str | None, worker: int) -> str:
    """Workers take the given devices in turn, or else the GPUs."""
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    devices = given.split(",") if given else gpus or ["mps" if torch.backends.mps.is_available() else "cpu"]
    return devices[worker % len(devices)].strip()


def free_memory(model: Any) -> float:
    """The bytes that a loaded model may use beside its weights."""
    import psutil
    import torch

    if (device := model.device).type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return float(torch.cuda.mem_get_info(device)[0] + unused)
    weights = sum(parameter.nbytes for parameter in model.parameters())
    bounds = [psutil.virtual_memory().available, max(_ENOUGH_BYTES, 2 * weights)]
    for path in _MEMORY_LIMITS:  # a container is killed at its limit, with no error to recover from
        with suppress(OSError, ValueError):
            bounds.append(int(Path(path).read_text()) - max(psutil.Process().memory_info().rss, weights))
    return float(max(min(bounds), 0))


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA has an error of its own for this."""
    named = type(error).__name__.endswith("MemoryError")
    return named or any(words in str(error) for words in ("out of memory", "can't allocate memory"))


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"[:300]
