"""Finds views of weights that are kept as if they were copies. TL101 and TL102 word the results.

A view that is kept across a write is often meant as a live handle. So each search needs some sign
that the code takes it for the old value: it meets the live weight, is recorded, or is read late.
"""

from __future__ import annotations

from torchlint.api import HANDLES, Obj, Trace, View, site, views

from .kept import Kept, StaleAlias
from .late_reads import late_reads
from .meetings import meetings
from .records import records


def stale_aliases(trace: Trace) -> list[StaleAlias]:
    """The best supported account of each."""
    kept = Kept(trace)
    accounts: dict[object, list[StaleAlias]] = {}
    for stale in (*records(kept), *meetings(kept), *late_reads(kept)) if kept.entries else ():
        if trace.storage.device_condition(stale.alias)[0] != "copies":
            accounts.setdefault(site(_first_view(stale.alias) or stale.place), []).append(stale)
    return [min(found, key=lambda stale: stale.doubts) for found in accounts.values()]


def _first_view(alias: Obj) -> View | None:
    """The view that all further ones were taken from, if it is more than the parameter itself."""
    return next((view for view in reversed(list(views(alias))) if view.operation not in HANDLES), None)
