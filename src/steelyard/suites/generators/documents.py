"""Reports of several pages, with tables, charts and footnotes. Every answer is tied to its place on a page."""

from random import Random
from typing import Any

from pydantic import Field

from steelyard.models.config import Whole
from steelyard.records.jsonio import digest
from steelyard.suites.generated import Generated, World
from steelyard.suites.generators import pages
from steelyard.suites.generators.words import proper_names, shuffled
from steelyard.suites.suite import Row
from steelyard.tasks.generated import Knobs

_ABSENT = "unknown"
_SCANS = tuple(f"scan{grade}" for grade in range(1, len(pages.DAMAGE) + 1))
_ENDING = 'If the report does not say, write "unknown". End with a line "Answer: <number>".'
# A question's wording, and the cells whose sum answers it: each is on the page `here` or `there`.
_QUESTIONS = {
    "table": ("How many units of {product} did the {here} branch sell?", [("here", "units")]),
    "chart": ("How many days does {supplier} take to deliver to the {here} branch?", [("here", "days")]),
    "footnote": (
        "What does a unit of {product} cost at the {here} branch, with delivery?",
        [("here", "price"), ("here", "charge")],
    ),
    "sum": (
        "How many units of {product} did the {here} and {there} branches sell together?",
        [("here", "units"), ("there", "units")],
    ),
    "join": (
        "Take the supplier of {product} at the {here} branch. How many days does it take to deliver to {there}?",
        [("here", "supplier"), ("there", "days")],
    ),
}


class DocumentKnobs(Knobs):
    """Each report has five questions. `views` may also be `text`, for a model that takes no images."""

    items: Whole = Field(default=20, ge=1, le=100_000)
    pages: Whole = Field(default=3, ge=2, le=50)
    views: str = "+".join(("clean", *_SCANS))


def _page(rng: Random, branch: str, products: list[str], suppliers: list[str]) -> pages.Page:
    cells = zip(
        shuffled(rng, products),
        shuffled(rng, suppliers),
        rng.sample(range(100, 500), len(products)),
        rng.sample(range(20, 90), len(products)),
        strict=True,
    )
    return {
        "branch": branch,
        "table": [dict(zip(pages.COLUMNS, row, strict=True)) for row in cells],
        "chart": list(zip(shuffled(rng, suppliers), rng.sample(range(3, 40), len(suppliers)), strict=True)),
        "charge": rng.randrange(2, 10),
    }


def _evidence(report: list[pages.Page], kind: str, places: dict[str, int], product: str, supplier: str) -> list[Any]:
    """The cells that answer a question, each with its page and its box."""
    found = []
    for place, column in _QUESTIONS[kind][1]:
        page = report[places[place]]
        if column == "days":
            bar = [name for name, _ in page["chart"]].index(supplier)
            value, box = page["chart"][bar][1], pages.bar_box(bar)
        elif column == "charge":
            value, box = page["charge"], pages.FOOTNOTE_BOX
        else:
            line = [row["product"] for row in page["table"]].index(product)
            value, box = page["table"][line][column], pages.cell_box(line + 1, column)
        supplier = value if column == "supplier" else supplier
        found.append({"page": places[place] + 1, "box": box, "value": value})
    return found


def draw(rng: Random, knobs: DocumentKnobs) -> list[World]:
    """A question names one of five products or suppliers, of which the report has four."""
    names = proper_names(rng, 10 + knobs.pages)
    products, suppliers = names[:5], names[5:10]
    report = [_page(rng, branch, products[:4], suppliers[:4]) for branch in names[10:]]
    worlds = []
    for kind, (wording, _) in _QUESTIONS.items():
        pick, places = rng.randrange(5), dict(zip(("here", "there"), rng.sample(range(knobs.pages), 2), strict=True))
        evidence = [_evidence(report, kind, places, products[one], suppliers[one]) for one in range(4)]
        answers = [str(sum(cell["value"] for cell in cells if isinstance(cell["value"], int))) for cells in evidence]
        branches = {place: report[page]["branch"] for place, page in places.items()}
        question = {
            "kind": kind,
            "text": wording.format(product=products[pick], supplier=suppliers[pick], **branches),
            "answer": [*answers, _ABSENT][pick],
            "evidence": [*evidence, []][pick],
            "among": [*sorted(answers), _ABSENT],
        }
        worlds.append({"pages": report, **question})
    return worlds


def show(world: World, view: str, rng: Random) -> Row:
    report, name = world["pages"], digest(world["pages"]).hex()[:12]
    row = {"target": world["answer"], "candidates": world["among"], "question": world["kind"]}
    row |= {"evidence": world["evidence"], "world": {"pages": report}}
    if view == "text":
        return {"prompt": f"{pages.as_text(report)}\n\n{world['text']} {_ENDING}", **row, "images": []}
    pdf, grade = pages.as_pdf(report), _SCANS.index(view) + 1 if view in _SCANS else 0
    ending = "jpg" if grade else "png"
    pictures = enumerate(pages.as_images(pdf, grade, rng.getrandbits(64)), 1)
    images = {f"{name}-{view}-{number}.{ending}": picture for number, picture in pictures}
    return {
        "prompt": f"The images are the pages of a report. {world['text']} {_ENDING}",
        **row,
        "images": list(images),
        "file": f"{name}.pdf",
        "files": images | {f"{name}.pdf": pdf},
    }


SUITE = Generated(
    summary="Questions on PDF pages, through five grades of scan damage",
    source="SynthDocQA",
    knobs=DocumentKnobs,
    draw=draw,
    show=show,
    views=("text", "clean", *_SCANS),
    scorers=["steelyard.suites.generators.answers:value"],
    sweep=f"views=clean,{','.join(_SCANS)}",
)
