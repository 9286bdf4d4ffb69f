"""Comments that silence findings."""

from __future__ import annotations

import re

from torchlint._registry import matches

SKIP_FILE = re.compile(r"#\s*torchlint:\s*skip-file\b")
NOQA = re.compile(r"#\s*noqa\b(?:\s*:\s*(?P<codes>[A-Z]+[0-9]*(?:[,\s]+[A-Z]+[0-9]+)*))?", re.IGNORECASE)
IGNORE = re.compile(r"#\s*torchlint:\s*ignore\b(?:\s*\[(?P<codes>[^\]]*)\]?)?")


def silences(comment: str, code: str, name: str, only_if_named: bool) -> bool:
    for match in (*NOQA.finditer(comment), *IGNORE.finditer(comment)):
        if match["codes"] is None:
            if not only_if_named:
                return True
        elif any(matches(selector, code, name) for selector in match["codes"].replace(",", " ").split()):
            return True
    return False
