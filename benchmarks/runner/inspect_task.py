"""The benchmark's task, for Inspect."""

import os

from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import exact
from inspect_ai.solver import generate


@task
def sums() -> Task:
    items = json_dataset(os.environ["ITEMS"], FieldSpec(input="question", target="answer", id="id"))
    return Task(items, solver=generate(), scorer=exact())
