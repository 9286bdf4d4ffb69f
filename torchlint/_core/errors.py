"""The errors that torchlint raises on purpose."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from torchlint._core.finding import Finding


class UsageError(Exception):
    """The user asked for something that cannot be done."""


class InternalError(Exception):
    """torchlint or a rule raised. `findings` has all that was found nonetheless."""

    def __init__(self, message: str, findings: Sequence[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = list(findings)


def nearest(wanted: str, valid: Iterable[str], otherwise: str) -> str:
    import difflib

    near = difflib.get_close_matches(wanted, list(valid), n=1)
    return f"did you mean `{near[0]}`?" if near else otherwise
