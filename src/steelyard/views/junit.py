"""Report a comparison as JUnit XML, which CI systems show as test results."""

import re
from xml.etree import ElementTree

from steelyard.analysis.comparison import Comparison
from steelyard.analysis.pairs import describe_pair
from steelyard.records.errors import printable

_FIGURES = ("n", "diff", "low", "high", "p", "verdict")


def as_junit(result: Comparison) -> str:
    """A case for the whole comparison and one for each task.

    With a gate, only the gate can fail, as with the exit status. Without one, a case fails if A is shown to be worse.
    """
    name = f"{result.a} against {result.b}"
    ungated = result.gate is None
    failed = result.verdict == "worse" if ungated else not result.gate
    cases = [("all items", result.conclusion, failed)] + [
        (f"task {task}", describe_pair(pair, result.alpha, result.margin), pair.verdict == "worse" and ungated)
        for task, pair in result.by_task.items()
    ]
    counts = {"tests": str(len(cases)), "failures": str(sum(case[2] for case in cases)), "errors": "0"}
    root = ElementTree.Element("testsuites", counts, name="steelyard")
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name, skipped="0")
    properties = ElementTree.SubElement(suite, "properties")
    for figure in _FIGURES:
        if (value := getattr(result, figure)) is not None:
            ElementTree.SubElement(properties, "property", name=figure, value=str(value))
    for title, finding, is_failure in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=title)
        if is_failure:
            ElementTree.SubElement(case, "failure", message=finding).text = result.method
        ElementTree.SubElement(case, "system-out").text = finding
    if result.warnings:
        ElementTree.SubElement(suite, "system-err").text = "\n".join(notice.message for notice in result.warnings)
    ElementTree.indent(root)
    # Character references, so that the file is right whatever the encoding of standard output.
    xml = re.sub("[\ufffe\uffff]", "\ufffd", printable(ElementTree.tostring(root, encoding="unicode")))
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + xml.encode("ascii", "xmlcharrefreplace").decode()
