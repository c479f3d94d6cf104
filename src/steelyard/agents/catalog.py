"""From `env:NAME,knob=value` to a task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from steelyard.agents.diagnosis import cause_of
from steelyard.agents.loop import Loop, LoopLimits
from steelyard.agents.playing import finish, opened
from steelyard.agents.recipe import LoopKnobs, Measure, Recipe, Simulation
from steelyard.agents.scorers import goals
from steelyard.agents.toolbox import Toolbox
from steelyard.agents.users import PROGRESS_MEASURES, TalkKnobs, converse, personas
from steelyard.records.display import Block, Paragraph, Table, counted
from steelyard.records.episodes import Episode
from steelyard.records.items import Item
from steelyard.records.jsonio import digest, dumps, loads
from steelyard.records.messages import Message
from steelyard.records.options import as_list
from steelyard.records.plugins import Registry
from steelyard.records.results import Result
from steelyard.records.validation import validated
from steelyard.tasks.generated import Knobs, parse_name, stream
from steelyard.tasks.scoring import Declaration, Metric
from steelyard.tasks.task import Task

_HOME = "steelyard.agents.environments"

# Each names a function that returns a Recipe.
ENVIRONMENTS = Registry(
    "environment",
    {
        "shop": f"{_HOME}.database:shop",
        "bookings": f"{_HOME}.database:bookings",
        "sql": f"{_HOME}.text_to_sql:recipe",
        "home": f"{_HOME}.home_tasks:recipe",
        "black-box": f"{_HOME}.black_box:recipe",
        "discovery": f"{_HOME}.discovery:recipe",
        "data-science": f"{_HOME}.data_science:recipe",
        "hidden-profile": f"{_HOME}.hidden_profile:recipe",
        "privacy": f"{_HOME}.privacy:recipe",
        "web-app": f"{_HOME}.web_app:recipe",
        "routing": f"{_HOME}.routing:recipe",
    },
)


def environment_task(name: str) -> Task:
    """The task for `NAME,knob=value,...`, where NAME is built in or is the YAML file of a database world."""
    return recipe_task(*load_recipe(name))


def load_recipe(text: str) -> tuple[str, Recipe, dict[str, str]]:
    name, given = parse_name(text)
    if name.endswith((".yaml", ".yml")):
        from steelyard.agents.environments.database import world_recipe

        return Path(name).stem, world_recipe(Path(name)), given
    return name, ENVIRONMENTS.load(name)(), given


def recipe_task(name: str, recipe: Recipe, given: Mapping[str, Any]) -> Task:
    knobs = validated(recipe.knobs, given, f"env:{name}")
    if recipe.needs:
        recipe.needs()
    items = list(_items(name, recipe, knobs))
    talks = isinstance(knobs, TalkKnobs) and personas(knobs)
    worlds = digest([item.fields for item in items]).hex()
    return Task(
        name=f"env:{name}",
        items=items,
        metrics=[_metric(measure) for measure in (*recipe.measures, *(PROGRESS_MEASURES if talks else ()))],
        solver=partial(recipe.play or partial(_play, make=recipe.environment), knobs=knobs),  # type: ignore
        definition={"solver": {"name": f"env:{name}", "version": recipe.version, "worlds": worlds, **vars(knobs)}},
    )


async def _play(episode: Episode, knobs: LoopKnobs, make: Callable[[Item], Simulation]) -> None:
    with opened(make, episode.item) as environment:
        loop, progress = Loop(episode, Toolbox(environment.tools()), knobs), {}
        if isinstance(knobs, TalkKnobs) and "user" in environment.world:
            progress = await converse(loop, environment, knobs)
        else:
            await loop.turn()
        loop.record()
        await finish(episode, environment)
        episode.state["measures"] |= progress
        episode.extra["cause"] = cause_of(loop, environment)


def _items(name: str, recipe: Recipe, knobs: Knobs) -> Iterator[Item]:
    for index in range(knobs.items):
        group = index // recipe.group
        for world in as_list(recipe.draw(stream("env", name, knobs.seed, group), knobs, index)):
            yield Item(
                f"{knobs.seed}-{index}",
                world.prompt,
                context=(Message("system", world.system),) if world.system else (),
                fields={"world": loads(dumps(world.data)), "seed": knobs.seed, **world.tags},
                task=f"env:{name}",
                cluster=f"{knobs.seed}-group-{group}" if recipe.group > 1 else None,
                variant=world.variant,
            )


def _metric(measure: Measure) -> Metric:
    options = {"measure": measure.name}
    declaration = Declaration(measure.bounds, measure.lower_is_better)
    return Metric(measure.name, "goals", options, partial(goals, measure=measure.name), declaration)


@dataclass(frozen=True)
class Entry:
    name: str
    summary: str
    after: str
    metrics: Sequence[str]
    knobs: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Environments(Result):
    environments: Sequence[Entry]

    @property
    def conclusion(self) -> str:
        count = counted(len(self.environments), "environment")
        return f"{count}. Run one with: steelyard run env:NAME,items=50,seed=0 -m MODEL"

    def blocks(self) -> list[Block]:
        shared = {*Knobs.model_fields, *LoopLimits.model_fields}
        rows = []
        for entry in self.environments:
            own = (f"{knob}={value}".lower() for knob, value in entry.knobs.items() if knob not in shared)
            rows.append((entry.name, entry.summary, entry.after, " ".join(own)))
        return [Table(("name", "task", "after", "knobs"), rows), Paragraph(self.method, aside=True)]


def list_environments() -> Environments:
    recipes: dict[str, Recipe] = {name: ENVIRONMENTS.load(name)() for name in ENVIRONMENTS.names()}
    return Environments(
        method="These are our own constructions, so their scores are not those of the papers.",
        environments=[
            Entry(name, one.summary, one.after, [measure.name for measure in one.measures], vars(one.knobs()))
            for name, one in recipes.items()
        ],
    )
