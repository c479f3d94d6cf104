from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import steelyard
from steelyard.cli.output import emit
from steelyard.cli.parameters import OUTPUT, SOURCE, Alpha, OutputFlags, SourceFlags, Sources, keywords
from steelyard.models.embeddings import DEFAULT_EMBEDDER


def cluster(
    *sources: Sources,
    text: str = "prompt",
    prompts: Path | None = None,
    key: str = "item",
    embedder: str = DEFAULT_EMBEDDER,
    similarity: tuple[float, float] = (0.7, 0.9),
    file: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    alpha: Alpha = 0.05,
    options: SourceFlags = SOURCE,
    output: OutputFlags = OUTPUT,
) -> int:
    """Find dependent prompts, and allow for them.

    Parameters
    ----------
    text
        The column of texts to compare.
    prompts
        A file that holds the texts, if the results do not.
    key
        That file's column of item ids.
    embedder
        The sentence encoder: a name on the Hugging Face Hub, or a folder.
    similarity
        The lowest and highest cosine similarity at which prompts may count as one.
    file
        Write the scores with a cluster column, which rank, compare and plan then use.
    """
    own: dict[str, Any] = {
        "text": text,
        "prompts": prompts,
        "key": key,
        "embedder": embedder,
        "similarity": similarity,
        "output": file,
    }
    return emit(lambda: steelyard.cluster(sources, alpha=alpha, **own, **keywords(options)), output)
