from typing import Literal

from steelyard.cli.app import build_app


def completion(shell: Literal["bash", "zsh", "fish"], /) -> int:
    """Print a script that completes commands and flags in your shell.

    Args:
        shell: For bash: steelyard completion bash > ~/.local/share/bash-completion/completions/steelyard
    """
    print(build_app().generate_completion(shell=shell))
    return 0
