"""Run one audit, or all that fit a task."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Unpack

from steelyard.analysis.combining import require_mean
from steelyard.audits.capping import publish
from steelyard.audits.catalogue import AUDITS, Recipe, Subject, load_recipe, settings_for
from steelyard.audits.changes import drift_between, holds_results
from steelyard.audits.evidence import Findings
from steelyard.audits.findings import METHOD, AuditResult, Effect, Played, Report, corrected
from steelyard.audits.keywords import AuditKeywords
from steelyard.audits.playing import Experiment, Player, blaming
from steelyard.audits.recipe import FIRST_TURN, Audit, Unfit
from steelyard.audits.rehearsal import rehearse
from steelyard.engine.blocking import run_blocking
from steelyard.engine.calls import check_callable
from steelyard.engine.session import Session
from steelyard.records.display import counted, interval
from steelyard.records.errors import InputError, listing
from steelyard.records.options import SourceAndRunOptions, bind, build
from steelyard.records.results import Notice, Result, check_alpha

_MOST_LOST_SHARE = 0.2
_FEW_ITEMS = 20


def audit(
    name: Any,
    task: Any = None,
    models: Any = None,
    *,
    dry_run: bool = False,
    alpha: float = 0.05,
    subtask: str | None = None,
    **options: Unpack[AuditKeywords],
) -> Result:
    """Test `models` for a weakness on `task`, against a control. Running again resumes.

    `name` is an audit's name, `all` for those that fit the task, `module:name`, an `Audit`, or a list of those.
    An audit with items of its own needs no task, and takes a table in its place. `drift` also takes existing
    results. `dry_run` calls nothing, and returns the number of calls and their cost. `subtask` keeps one of the
    task's parts. Other options are those of `RunOptions` and `SourceOptions`, and the audit's own.
    """
    check_alpha(alpha)
    shared = {field.name for field in fields(SourceAndRunOptions)}
    common = {key: value for key, value in options.items() if key in shared}
    chosen = build(SourceAndRunOptions, {"task": subtask, **common})
    settings = {key: value for key, value in options.items() if key not in shared}
    if name == "drift" and holds_results(task):
        return bind(drift_between, settings, "drift", positional=4)(task, models, chosen, alpha)
    subject = Subject(task, models, chosen)
    if name == "contamination" and "export" in settings:
        return bind(publish, settings, "contamination", positional=2)(subject, dry_run)
    experiments, unfit = _experiments(name, subject, settings)
    return run_blocking((rehearse if dry_run else _run)(experiments, unfit, alpha))


def _experiments(name: Any, subject: Subject, given: Mapping[str, Any]) -> tuple[list[Experiment], dict[str, str]]:
    every = name == "all"
    names = AUDITS.names() if every else name if isinstance(name, list | tuple) else [name]
    recipes, experiments, unfit = dict[str, Recipe](), [], {}
    folder = subject.task.folder if subject.task else None
    for one in names:
        try:
            recipes.update([load_recipe(one, folder)])
        except InputError as error:
            if not every:
                raise
            unfit[one] = str(error)
    for label, settings in settings_for(recipes, given).items():
        try:
            experiments.append(subject.experiment(label, recipes[label], settings, substitute=not every))
        except Unfit as error:
            if not every:
                raise Unfit(f"The audit {label} does not fit: {error}") from None
            unfit[label] = str(error)
    if not experiments:
        raise InputError("No audit fits this task. Name one to see why.")
    return experiments, unfit


async def _run(experiments: Sequence[Experiment], unfit: Mapping[str, str], alpha: float) -> AuditResult:
    lineup = experiments[0].lineup
    for experiment in experiments:
        for scorer in experiment.lineup.task.metrics[:1] if experiment.audit.uses_scorer else ():
            require_mean(scorer.name, scorer.declaration.combine)
        for helper in experiment.audit.helpers:
            check_callable(lineup.catalog.get(helper), lineup.options, {})
    players, caveats = [], []
    async with Session.of(lineup) as session:
        session.progress.total = sum(len(one.places) * one.samples for one in experiments) * len(lineup.models)
        for experiment in experiments:
            players.append(Player(session, experiment, alpha))
            await players[-1].play()
            session.refuse_if_nothing_could_run(lineup.models)
            metric = experiment.lineup.task.metrics[0].name if experiment.audit.uses_scorer else None
            caveats += players[-1].run.caveats(metric)
        notices = [*session.calls.notices(), *caveats]
    effects, reports = list[Effect](), []
    for experiment, player in zip(experiments, players, strict=True):
        report, findings = _report(experiment, player)
        reports.append(report)
        effects += findings.effects
        notices += [*experiment.notices, *findings.notices, *_caveats(report, findings.effects)]
        notices += _obstacles(experiment.audit, report.conditions)
    return AuditResult(
        method=METHOD,
        alpha=alpha,
        warnings=tuple(dict.fromkeys(notices)),
        effects=corrected(effects, alpha),
        audits=reports,
        unfit=unfit,
        **session.progress.counts,
    )


def _report(experiment: Experiment, player: Player) -> tuple[Report, Findings]:
    recipe, evidence = experiment.audit, player.evidence
    with blaming(recipe.name, "analyse"):
        findings = recipe.analyse(evidence) if recipe.analyse else Findings()
    declared = [evidence.effect(model, contrast) for model in evidence.models for contrast in recipe.declared]
    effects = [replace(effect, audit=recipe.name) for effect in (*declared, *findings.effects)]
    several = len(evidence.models) > 1
    played = evidence.played([FIRST_TURN, *(condition.name for condition in recipe.conditions)])
    report = findings.to_report(
        audit=recipe.name,
        question=recipe.question,
        task=experiment.lineup.task.name,
        run=str(player.run.id),
        conditions=played,
        obstacles=[notice.message for notice in _obstacles(recipe, played)],
        untested=[f"{one.condition} ({one.model})" if several else one.condition for one in effects if not one.n],
    )
    return report, replace(findings, effects=[effect for effect in effects if effect.n])


def _obstacles(recipe: Audit, played: Sequence[Played]) -> list[Notice]:
    notices = []
    for model in dict.fromkeys(one.model for one in played):
        own, lead = [one for one in played if one.model == model], f"{recipe.name}, {model}:"
        if unread := [one for one in own if one.unparsed > _MOST_LOST_SHARE * one.trials]:
            share = f"{sum(one.unparsed for one in unread):,} of {sum(one.trials for one in unread):,} replies"
            message = f"{lead} {share} hold no usable answer under {listing(one.condition for one in unread)}."
            notices.append(Notice("many_unparsed", f"{message} Read them, and check --max-tokens."))
        if lost := [one for one in own if one.dropped > _MOST_LOST_SHARE * (one.trials + one.dropped)]:
            count, names = counted(sum(one.dropped for one in lost), "trial"), listing(one.condition for one in lost)
            notices.append(Notice("many_dropped", f"{lead} dropped {count} of {names}: {recipe.dropped_because}"))
    return notices


def _caveats(report: Report, effects: Sequence[Effect]) -> list[Notice]:
    notices = []
    for model in dict.fromkeys(one.model for one in report.conditions):
        own, lead = [effect for effect in effects if effect.model == model], f"{report.audit}, {model}:"
        if (most := max((effect.n for effect in own), default=0)) < _FEW_ITEMS:
            cause = f"only {counted(most, 'item')} could be compared, so only a very large effect could be found."
            notices.append(Notice("few_items", f"{lead} {cause if most else 'no item could be compared.'}"))
        if hurt := max((one for one in own if one.missing), key=lambda one: one.missing, default=None):
            extremes = interval(hurt.least, hurt.most, signed=True)
            reach = "" if hurt.least is None else f" With them, its effect could be anywhere in {extremes}."
            message = f"{lead} {counted(hurt.missing, 'trial')} of {hurt.condition} failed and are left out.{reach}"
            notices.append(Notice("missing_scores", message))
    return notices
