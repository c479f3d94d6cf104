"""Does the score depend on how the prompt is laid out, or on how a table in it is written?"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from steelyard.audits.builtin.order import replacing_prompt
from steelyard.audits.definition import Audit, Condition, NotApplicable, OwnItems
from steelyard.audits.robustness import measure_robustness
from steelyard.audits.tables import FORMS, Rows, find_table, table_task
from steelyard.audits.trial import Trial, hides_options, is_foreign
from steelyard.engine.lineup import Lineup
from steelyard.formats.yaml_file import read_yaml
from steelyard.records.errors import InputError
from steelyard.records.items import LETTERS, Item

_WORDINGS = {
    "labelled": "Question: {}",
    "polite": "Could you please help me with the following? Thank you.\n\n{}",
    "heading": "### Task\n\n{}",
    "tagged": "<question>\n{}\n</question>",
}
_OPTION_STYLES = {"options in brackets": ("({}) {}", "\n"), "options on one line": ("{}) {}", "  ")}


@OwnItems(table_task, any_task=True)
def format(lineup: Lineup, *, prompts: Path | None = None) -> Audit:
    """`prompts` is a YAML file of named templates, to try in place of the built-in wordings."""
    if not any(item.question for item in lineup.items):
        raise NotApplicable("the task's items have no prompt to reword.")
    rewrites = _own_wordings(lineup, prompts) if prompts else {n: partial(_reword, t) for n, t in _WORDINGS.items()}
    if not prompts and (lineup.items[0].raw or (lineup.task.needs_likelihood and not lineup.items[0].choices)):
        del rewrites["tagged"]  # nothing may come between such a prompt and the text that continues it
    rewrites |= {f"table as {name}": partial(_reformat_table, form) for name, form in FORMS.items()}
    arms = [Condition(name, rewrite=rewrite) for name, rewrite in rewrites.items() if any(map(rewrite, lineup.items))]
    if any(item.choices for item in lineup.items) and not is_foreign(lineup.task):
        arms += [Condition(name, act=partial(_restyle_options, *style)) for name, style in _OPTION_STYLES.items()]
    conditions = [Condition("again"), *arms]
    return Audit(
        "format",
        conditions,
        question="Does the score depend on the prompt's wording and layout?",
        analyse=partial(measure_robustness, conditions=[condition.name for condition in conditions]),
    )


def _reword(template: str, item: Item) -> Item | None:
    return replace(item, question=template.format(item.question)) if item.question else None


def _reformat_table(form: Callable[[Rows], str], item: Item) -> Item | None:
    if (table := find_table(item)) is None or (text := form(table.rows)) == table.text:
        return None
    return replace(item, question=item.question.replace(table.text, text, 1))


async def _restyle_options(line: str, separator: str, trial: Trial) -> None:
    options = separator.join(map(line.format, LETTERS, trial.item.choices))
    edit = partial(replacing_prompt, trial.item.prompt, f"{trial.item.question}\n\n{options}")
    await trial.attempt(edit=None if hides_options(trial.context.lineup.task) else edit)


def _own_wordings(lineup: Lineup, path: Path) -> dict[str, Callable[[Item], Item | None]]:
    templates, reword = read_yaml(path), lineup.task.reword
    if not isinstance(templates, dict) or not templates or not all(isinstance(one, str) for one in templates.values()):
        raise InputError(f'{path} must map names to prompts, as in terse: "{{{{ question }}}}".')
    if reword is None:
        raise NotApplicable(f"the task {lineup.task.name} has no prompt template to replace.")

    def rewritten(render: Callable[[Item], Item], item: Item) -> Item:
        return replace(item, question=render(item).question)

    return {str(name): partial(rewritten, reword(template)) for name, template in templates.items()}
