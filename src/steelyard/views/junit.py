"""Report a result as JUnit XML, which CI systems show as test results."""

import re
from xml.etree import ElementTree

from steelyard.analysis.comparison import Comparison
from steelyard.records.errors import printable
from steelyard.records.results import Result

_FIGURES = ("n", "diff", "low", "high", "p", "verdict")


def as_junit(result: Result) -> str:
    cases = result.ci_tests()
    counts = {"tests": str(len(cases)), "failures": str(sum(case.failed for case in cases)), "errors": "0"}
    root = ElementTree.Element("testsuites", counts, name="steelyard")
    groups = {case.group for case in cases}
    name = groups.pop() if len(groups) == 1 else "steelyard"
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name, skipped="0")
    if isinstance(result, Comparison):
        properties = ElementTree.SubElement(suite, "properties")
        for figure in (figure for figure in _FIGURES if getattr(result, figure) is not None):
            ElementTree.SubElement(properties, "property", name=figure, value=str(getattr(result, figure)))
    for one in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=one.group, name=one.name)
        if one.failed:
            ElementTree.SubElement(case, "failure", message=one.finding).text = one.detail or result.method
        ElementTree.SubElement(case, "system-out").text = one.finding
    if result.warnings:
        ElementTree.SubElement(suite, "system-err").text = "\n".join(notice.message for notice in result.warnings)
    ElementTree.indent(root)
    # Character references, so that the file is right whatever the encoding of standard output.
    xml = re.sub("[\ufffe\uffff]", "\ufffd", printable(ElementTree.tostring(root, encoding="unicode")))
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + xml.encode("ascii", "xmlcharrefreplace").decode()
