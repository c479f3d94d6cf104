"""The table of commands, and the one place where errors become exit statuses."""

import gc
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Group, Parameter

from steelyard import __version__
from steelyard.records.errors import SteelyardError, printable
from steelyard.records.inputs import protecting_inputs

# A command's module is imported only when it is used, which keeps `--help` quick.
COMMANDS = {
    "Set up": {
        "init": ("init:init", "Write an example task to start from."),
        "completion": ("completion:completion", "Print a completion script for bash, zsh or fish."),
    },
    "Run": {
        "run": ("run:run", "Run models on a task and rank them."),
        "rescore": ("rescore:rescore", "Score existing replies again, without new calls."),
        "agent": ("agent:app", "Environments, reliability, ablations and routers for agents."),
        "race": ("race:race", "Find the best model with a share of the calls."),
        "estimate": ("estimate:app", "Estimate a score or a rare rate with fewer calls."),
        "audit": ("audit:audit", "Test a model for a weakness, against a control."),
        "judge": ("judge:app", "Score with a model, and check that model against people."),
        "suite": ("suite:app", "List, make and sweep ready-made benchmarks."),
    },
    "Analyse": {
        "rank": ("rank:rank", "A leaderboard that says which differences are real."),
        "compare": ("compare:compare", "Is A better than B? Also a gate for CI."),
        "plan": ("plan:plan", "How many items it takes to detect a difference."),
        "diagnose": ("diagnose:diagnose", "What a benchmark can and cannot show."),
        "rerank": ("rerank:app", "Other rankings: by difficulty, item cost, deadline or price."),
        "winner": ("winner:winner", "The honest score of the winner of a search."),
        "cluster": ("cluster:cluster", "Find dependent prompts, and allow for them."),
        "claims": ("claims:claims", "Check a file of statements against the results."),
        "forecast": ("forecast:app", "Project scores over compute, people or a shift."),
        "arena": ("arena:app", "Rank from pairwise votes, and collect them."),
        "confidence": ("confidence:confidence", "Can a model's confidence be trusted?"),
        "policy": ("policy:app", "Fit and apply rules with a guarantee: abstain, route and more."),
        "unlabelled": ("unlabelled:unlabelled", "Evaluate a detector with only positive and unlabelled examples."),
        "probe": ("probe:probe", "Predict a label from a local model's activations."),
    },
    "Share": {
        "show": ("show:show", "List runs, or read prompts and replies."),
        "merge": ("merge:merge", "Join stores that were made apart."),
        "export": ("export:export", "Write results to a file."),
        "report": ("report:report", "Write one HTML page to send to a colleague."),
        "view": ("view:view", "Browse runs and transcripts in a browser."),
    },
}

BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 2, 130, 141


def build_app() -> App:
    app = App(
        name="steelyard",
        help="Run, compare and audit language models, and say what the evidence supports.",
        version=__version__,
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    app["--help"].group = app["--version"].group = Group("About", sort_key=len(COMMANDS))
    for order, (title, commands) in enumerate(COMMANDS.items()):
        group = Group(title, sort_key=order)
        for place, (name, (target, summary)) in enumerate(commands.items()):
            app.command(f"steelyard.cli.{target}", name=name, help=summary, group=group, sort_key=place)
    return app


def run_command(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    # The parser would take a lone dash for a flag.
    tokens = ["<stdin>" if argument == "-" else argument for argument in arguments]
    try:
        with protecting_inputs():
            return int(build_app()(tokens, exit_on_error=False, print_error=False) or 0)
    except (CycloptsError, SteelyardError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("\nInterrupted. Finished calls are stored: run the same command to go on.", file=sys.stderr)
        return INTERRUPTED


def main() -> None:
    gc.set_threshold(50_000, 20, 100)  # a run keeps many small objects, and makes few cycles
    try:
        status = run_command(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = BROKEN_PIPE
    sys.exit(status)
