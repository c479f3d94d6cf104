"""`judge run`: judge stored or imported replies, keep every verdict, and rank the models."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Unpack

from steelyard.analysis.sources import Source
from steelyard.engine.blocking import run_blocking
from steelyard.engine.outcome import summarise
from steelyard.engine.rescoring import rescored_plan
from steelyard.engine.session import Session
from steelyard.judges.calibration import Calibration, calibrated
from steelyard.judges.jobs import Docket
from steelyard.judges.pairwise import BothOrders, Pair, win_share
from steelyard.judges.panel import Decision, JudgeKeywords, JudgeOptions, Panel
from steelyard.judges.rows import Filed, rubric_version
from steelyard.judges.rubric import RubricSpec
from steelyard.judges.run_report import JudgeRun, advice_on, measures_of, members_of, silent_judges
from steelyard.judges.scorer import labelled
from steelyard.judges.standing import caveat, remember_rubric
from steelyard.judges.storage import refile_judgements
from steelyard.records.episodes import Episode, Score
from steelyard.records.errors import InputError
from steelyard.records.options import build
from steelyard.records.results import Notice, check_alpha


@dataclass(frozen=True)
class _Scored:
    """One reply's score and further measures, with the decisions behind them."""

    value: float | None
    reason: str | None
    asked: Sequence[Decision]
    measures: Mapping[str, float | None]


@dataclass(frozen=True)
class _Judged:
    scored: Mapping[int, _Scored]  # by the episode's identity
    filed: Filed
    asked: Sequence[Decision]
    calibration: Calibration | None = None


def judge_run(
    source: Source = None,
    *,
    judges: Any,
    rubric: RubricSpec | None = None,
    pairwise: bool = False,
    baseline: str | None = None,
    gold: str | None = None,
    alpha: float = 0.05,
    **options: Unpack[JudgeKeywords],
) -> JudgeRun:
    """Have `judges` rate the replies in a source by `rubric`, or compare them `pairwise` in both orders.

    `judges` are given as `run` takes models; several make a panel. `baseline` compares each model with that one
    only. `gold` names a column of true ratings, which the judges never see. The verdicts go to the store's ratings
    or votes table. Other options are those of `PanelOptions`, `SourceOptions` and `RunOptions`, where `samples`
    is how often each judge is asked.
    """
    check_alpha(alpha)
    docket = Docket.of(source, judges, rubric, gold, build(JudgeOptions, options))
    pairs = docket.pairs(baseline) if pairwise or baseline else None
    if pairs == []:
        raise InputError("No two models replied to the same item, so there is nothing to compare.")
    return run_blocking(_run(docket, pairs, alpha))


async def _run(docket: Docket, pairs: Sequence[Pair] | None, alpha: float) -> JudgeRun:
    version, metric = rubric_version(docket.rubric, pairwise=bool(pairs)), "win_rate" if pairs else "judge"
    async with docket.session() as session:
        panel = docket.panel(session)
        judged = await (_compare(docket, session, panel, pairs) if pairs else _rate(docket, session, panel))
        session.refuse_if_nothing_could_run(panel.judges)
        remember_rubric(session.store, docket.rubric)
        if pairs:
            _add_caveats(session, panel, judged.filed)
        refile_judgements(session.store, "votes" if pairs else "ratings", judged.filed)
        session.progress.done, session.progress.total = 0, sum(len(replies.episodes) for replies in docket.sets)
        runs = [run async for run in _store(docket, session, panel, judged.scored, metric, version)]
        notices = [*session.calls.notices(), *_notices(panel, judged.asked)]
    silent = silent_judges(judged.asked)
    notices += [Notice("silent_judge", f"{name} gave no verdict at all: {reason}") for name, reason in silent.items()]
    notices += docket.notices
    run = summarise(
        runs, session.progress, notices, replace(docket.options, metric=metric, task=None, bounds=None), alpha
    )
    return JudgeRun(
        **vars(run),
        rubric=version,
        judges=members_of(judged.filed, judged.asked, panel, docket.rubric),
        escalated=fmean(one.escalated for one in judged.asked) if panel.options.escalate_to and judged.asked else None,
        measures=measures_of(run, docket.options, alpha) if any(s.measures for s in judged.scored.values()) else [],
        calibration=judged.calibration,
        silent=sorted(silent),
        advice=advice_on(judged.asked, panel),
    )


async def _rate(docket: Docket, session: Session, panel: Panel) -> _Judged:
    rated = await docket.rate(session, panel)
    chances, calibration = calibrated([(episode, one.evidence, docket.gold(episode)) for episode, one in rated])
    scored = {}
    for (episode, one), chance in zip(rated, chances, strict=True):
        measures = one.measures if chance is None else {"chance_right": chance}
        scored[id(episode)] = _Scored(one.score(docket.rubric), one.reason, one.asked, measures)
    asked = [decision for _, one in rated for decision in one.asked]
    return _Judged(scored, docket.ratings(panel, rated), asked, calibration)


async def _compare(docket: Docket, session: Session, panel: Panel, pairs: Sequence[Pair]) -> _Judged:
    compared = await docket.compare(session, panel, pairs)
    fought = defaultdict(list)
    for there, back in compared:
        fought[id(there.first)].append((there, back))
        fought[id(back.first)].append((back, there))
    scored = {key: _record(duels, docket.rubric.reports_criteria) for key, duels in fought.items()}
    asked = [decision for both in compared for duel in both for decision in duel.decisions]
    return _Judged(scored, docket.votes(panel, compared), asked)


def _record(fought: Sequence[BothOrders], by_criterion: bool) -> _Scored:
    """A reply's win rate over its opponents, overall and by criterion."""

    def rate(part: slice) -> float | None:
        shares = [win_share([replace(duel, decisions=duel.decisions[part]) for duel in both]) for both in fought]
        return None if None in shares else fmean(share or 0 for share in shares)

    duels = [duel for both in fought for duel in both]
    names = [decision.question.name for decision in duels[0].decisions] if by_criterion else []
    return _Scored(
        rate(slice(None)),
        next(filter(None, (duel.reason for duel in duels)), None),
        [decision for duel in duels for decision in duel.decisions],
        {name: rate(slice(place, place + 1)) for place, name in enumerate(names)},
    )


def _add_caveats(session: Session, panel: Panel, filed: Filed) -> None:
    """A leaderboard can be drawn straight from the votes, so they carry the caveat too."""
    for row in (row for rows in filed.values() for row in rows if row["rater"] == panel.name):
        row["caveat"] = caveat(session.store, panel.name, row["rubric"], row.get("judge_version"))


async def _store(
    docket: Docket, session: Session, panel: Panel, scored: Mapping[int, _Scored], metric: str, version: str
) -> AsyncIterator[int]:
    """Store the scores as new runs, and yield their ids."""
    names = dict.fromkeys([metric, *(name for one in scored.values() for name in one.measures)])
    how = {"model": panel.name, "rubric": version, "samples": panel.repeats, **vars(panel.options), **panel.settings}
    about = {
        name: {"scorer": "judge", "options": how, "bounds": (0, 1), "lower_is_better": _is_fault(name, docket)}
        for name in names
    }
    for replies in docket.sets:
        async with session.open_run(rescored_plan(replies, about), replies.items, scope=session.scope) as run:
            for position, episode in replies.episodes:
                if (one := scored.get(id(episode))) is None:
                    reason = episode.error or "no other model replied to this item"
                    scores = {metric: Score.absent(reason, episode.fault)}
                else:
                    main = labelled(one.value, one.reason, session.store, panel, version, one.asked)
                    scores = {metric: _with_status(main, episode)}
                    for name, value in one.measures.items():
                        score = Score.absent(one.reason or "no verdict", main.fault) if value is None else Score(value)
                        scores.setdefault(name, replace(score, extra=main.extra))
                run.save(position, episode, scores)
        yield run.id


def _is_fault(measure: str, docket: Docket) -> bool:
    deletion = docket.rubric.recipe == "deletion" and measure in {one.name for one in docket.rubric.criteria}
    return deletion or measure.startswith("wrong_steps")


def _with_status(score: Score, episode: Episode) -> Score:
    status = {"length": "truncated", "refusal": "refused"}.get(
        episode.reply.finish, "ok" if episode.text else "unparsed"
    )
    return score if score.value is None else replace(score, status=status)


def _notices(panel: Panel, asked: Sequence[Decision]) -> Iterator[Notice]:
    read = [answer for decision in asked for answer in decision.answers if answer.label]
    if panel.options.read == "expected" and (plain := sum(answer.chances is None for answer in read)):
        yield Notice(
            "no_logprobs",
            f"{plain:,} of {len(read):,} verdicts came with no usable log-probabilities, so they count as written. "
            "--samples averages several instead.",
        )
    single = len(panel.judges) * panel.repeats * max(len(panel.personas), 1) == 1
    if panel.options.escalate_to and single and not any(one.chances or one.label in ("A", "B", "tie") for one in read):
        yield Notice(
            "never_unsure",
            "One plain verdict cannot show doubt, so only unreadable ones were escalated. Add --samples 3 or "
            "--read expected.",
        )
