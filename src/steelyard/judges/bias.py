"""`judge bias`: test a judge for biases, by experiment or from verdicts already given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import polars as pl

from steelyard.analysis.sources import Source
from steelyard.engine.blocking import run_blocking
from steelyard.engine.session import Session
from steelyard.judges import probes as experiments
from steelyard.judges.bias_report import Biases
from steelyard.judges.effects import Effect, adjusted
from steelyard.judges.jobs import Docket
from steelyard.judges.pairwise import check_comparable
from steelyard.judges.panel import JudgeKeywords, JudgeOptions, Panel, PanelOptions
from steelyard.judges.preferences import FEWEST_SHARED, Leakage, check_related, preferences
from steelyard.judges.probes import EDITS, Bench
from steelyard.judges.rows import Filed
from steelyard.judges.rubric import RubricSpec
from steelyard.judges.search import Idea, search
from steelyard.judges.tables import load_opinions
from steelyard.records.display import counted, level
from steelyard.records.episodes import Episode
from steelyard.records.errors import CallError, InputError, listing, suggest
from steelyard.records.jsonio import digest
from steelyard.records.messages import Reply, Request
from steelyard.records.options import as_list, build
from steelyard.records.results import Notice, check_alpha
from steelyard.records.source_options import SourceOptions

FEW_ITEMS = 30
PROBES = ("position", *EDITS, "wording", "kinship")


@dataclass(frozen=True)
class _Counting:
    """Experiments store no episodes, so their failed calls are counted here."""

    session: Session

    async def call(self, model: str, request: Request) -> Reply:
        try:
            return await self.session.calls.call(model, request)
        except CallError as error:
            self.session.progress.count_missing(error.fault)
            raise


def judge_bias(
    source: Source = None,
    *,
    judges: Any = None,
    rubric: RubricSpec | None = None,
    pairwise: bool = False,
    probes: Sequence[str] | None = None,
    related: Mapping[str, str | Sequence[str]] | None = None,
    proposer: Any = None,
    gold: str | None = None,
    alpha: float = 0.05,
    **options: Unpack[JudgeKeywords],
) -> Biases:
    """Test judges for biases.

    Without `judges`, the source is a table of votes or ratings, and nothing is called. With them, it holds replies,
    and the `probes` are run as experiments: by default all, with `position` only for a `pairwise` judge.
    `proposer` is a model that searches for further biases.
    `related` maps a judge to models of its family, or trained on its output. Other options are those of `judge_run`.
    """
    check_alpha(alpha)
    chosen = build(JudgeOptions, options)
    kin = {rater: as_list(models) for rater, models in (related or {}).items()}
    for name in as_list(probes):
        if name not in PROBES:
            raise InputError(f"There is no probe named {name!r}. {suggest(name, PROBES)}")
    if judges:
        docket = Docket.of(source, judges, rubric, gold, chosen)
        check_related(kin, set(docket.judges), {episode.model for episode in docket.episodes})
        if kin and len(docket.judges) < 2 and not gold:
            raise InputError("--related needs --gold ratings or a second judge, to tell favouritism from quality.")
        name = None
        if proposer is not None:
            name = proposer if proposer in docket.judges else docket.catalog.add_all(proposer)[0]
        usual = [probe for probe in PROBES if pairwise or probe != "position"]
        return run_blocking(_experiment(docket, as_list(probes) or usual, pairwise, kin, name, alpha))
    if rubric or probes or proposer or gold or PanelOptions.among(options) != PanelOptions():
        raise InputError(
            "Experiments need a judge to call. Name one with -m, or give a table of votes or ratings alone."
        )
    opinions = load_opinions(source, chosen)
    effects, leakage = preferences(opinions, kin, alpha)
    if not effects:
        raise InputError(
            "No bias could be tested with these verdicts, so they do not clear any judge. A test needs votes in both "
            "orders, lengths beside human or gold verdicts, or a judge that is also a model or is --related to one. "
            "For experiments on replies, name a judge with -m."
        )
    notices = (*opinions.notices, *_doubts(effects))
    return Biases(
        method=_method(alpha), alpha=alpha, warnings=notices, effects=adjusted(effects, alpha), leakage=leakage
    )


async def _experiment(
    docket: Docket,
    probes: Sequence[str],
    pairwise: bool,
    kin: Mapping[str, Sequence[str]],
    proposer: str | None,
    alpha: float,
) -> Biases:
    episodes, rivals = _drawn(docket)
    if pairwise:
        check_comparable(docket.rubric)
    effects: list[Effect] = []
    ideas: list[Idea] = []
    async with docket.session() as session:
        whole = replace(docket.panel(session), caller=_Counting(session))
        panels = [replace(whole, judges=[judge]) for judge in docket.judges]
        for panel in panels:
            bench = Bench(session, panel, docket.rubric, episodes, pairwise, alpha)
            if "position" in probes and docket.rubric.recipe == "criteria":
                effects += await _position(docket, bench, rivals)
            effects += await experiments.edits(bench, [name for name in EDITS if name in probes])
            if "wording" in probes:
                effects += await experiments.wording(bench, rivals)
            if proposer:
                confirmed, proposed = await search(bench, proposer)
                effects, ideas = effects + confirmed, ideas + proposed
        related, leakage = (
            await _kinship(docket, session, panels, pairwise, kin, alpha) if "kinship" in probes else ([], [])
        )
        session.refuse_if_nothing_could_run(docket.judges)
        notices = [*session.calls.notices(), *docket.notices, *_doubts(related)]
    if untested := [one.bias for one in effects if not one.n]:
        notices.append(
            Notice("untested", f"No verdicts could be compared for: {listing(dict.fromkeys(untested), 10)}.")
        )
    if len(episodes) < FEW_ITEMS:
        message = f"With {counted(len(episodes), 'item')}, even a large bias can go unfound. Use {FEW_ITEMS} or more."
        notices.append(Notice("few_items", message))
    if proposer and not ideas:
        notices.append(Notice("no_ideas", f"{proposer} proposed no bias in a form that could be read."))
    return Biases(
        method=_method(alpha),
        alpha=alpha,
        warnings=tuple(notices),
        effects=adjusted([*effects, *related], alpha),
        leakage=leakage,
        ideas=ideas,
        **session.progress.counts,
    )


def _drawn(docket: Docket) -> tuple[list[Episode], list[Episode | None]]:
    """For each item, one reply at random, and another model's if there is one."""
    groups: dict[tuple[str, str], list[Episode]] = {}
    for episode in (episode for episode in docket.episodes if episode.text):
        groups.setdefault((episode.item.task, episode.item.id), []).append(episode)
    if not groups:
        raise InputError("Every reply is empty, so there is nothing to experiment on.")
    drawn = [
        sorted(group, key=lambda one: digest([docket.options.seed, key, one.model, one.sample]))
        for key, group in groups.items()
    ]
    rivals = [next((one for one in group if one.model != group[0].model), None) for group in drawn]
    return [group[0] for group in drawn], rivals


async def _position(docket: Docket, bench: Bench, rivals: Sequence[Episode | None]) -> list[Effect]:
    """Compare each reply with its rival in both orders, or with a copy of itself if it has no rival."""
    pairs = [
        (one, rival or replace(one, model=f"{one.model} again"))
        for one, rival in zip(bench.episodes, rivals, strict=True)
    ]
    votes = docket.votes(bench.panel, await docket.compare(bench.session, bench.panel, pairs))
    found = [one for one in _observed([votes], {}, bench.alpha)[0] if one.bias == "position"]
    return [one for one in found if one.rater == bench.panel.name] or [
        Effect(rater=bench.panel.name, bias="position", meaning="favours one position")
    ]


async def _kinship(
    docket: Docket,
    session: Session,
    panels: Sequence[Panel],
    pairwise: bool,
    kin: Mapping[str, Sequence[str]],
    alpha: float,
) -> tuple[list[Effect], list[Leakage]]:
    concerned = kin or {episode.model for episode in docket.episodes} & set(docket.judges)
    if not concerned or (len(panels) < 2 and not docket.gold_column):
        return [], []
    filed = [
        docket.votes(panel, await docket.compare(session, panel, docket.pairs()))
        if pairwise
        else docket.ratings(panel, await docket.rate(session, panel))
        for panel in panels
    ]
    effects, leakage = _observed(filed, kin, alpha)
    return [one for one in effects if one.bias in ("self_preference", "preference_leakage")], leakage


def _observed(
    filed: Sequence[Filed], kin: Mapping[str, Sequence[str]], alpha: float
) -> tuple[list[Effect], list[Leakage]]:
    rows = [row for groups in filed for group in groups.values() for row in group]
    if not any(row["status"] == "ok" for row in rows):
        return [], []
    return preferences(load_opinions(pl.from_dicts(rows, infer_schema_length=None), SourceOptions()), kin, alpha)


def _doubts(effects: Sequence[Effect]) -> list[Notice]:
    names = [f"{one.rater} ({one.bias})" for one in effects if one.undecided]
    message = (
        f"A bias cannot be told from a real difference in quality for {listing(names)}. The judge prefers the same "
        "side as the reference, only more strongly, as a fair judge with less noise would too. To settle it, add a "
        f"second person's verdicts on at least {FEWEST_SHARED} of the same replies, or run an experiment with -m."
    )
    return [Notice("cannot_tell", message)] if names else []


def _method(alpha: float) -> str:
    return (
        f"Effects are shares of the scale, or of wins, with {level(alpha)} intervals over items. Findings "
        "allow for all of a judge's tests (Holm)."
    )
