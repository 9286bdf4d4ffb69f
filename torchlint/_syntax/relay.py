"""Lets libcst print a very deep tree, which it must do to work out positions.

Its printer recurses through C, and Python 3.12 and 3.13 cap that at a fixed depth, whatever the recursion
limit. The cap is for each thread, so the printer moves on to a new thread every so many levels. Ordinary
code is never deep enough to need it.
"""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from functools import cache
from typing import Any, cast

import libcst as cst

LEVELS_PER_THREAD = 150


@cache
def _relaying(kind: Any) -> type:
    def print_in_a_new_thread(*arguments: Any, **keywords: Any) -> None:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(kind._codegen, *arguments, **keywords).result()

    return type(kind.__name__, (kind,), {"__slots__": (), "_codegen": print_in_a_new_thread})


def _with_depths(tree: cst.Module) -> Iterator[tuple[cst.CSTNode, int]]:
    pending: list[tuple[cst.CSTNode, int]] = [(tree, 1)]
    while pending:
        node, depth = pending.pop()
        yield node, depth
        for field in fields(node):
            value = getattr(node, field.name)
            children = value if isinstance(value, tuple | list) else (value,)
            pending += [(child, depth + 1) for child in children if isinstance(child, cst.CSTNode)]


@contextmanager
def relayed(tree: cst.Module) -> Iterator[None]:
    kinds = {node: type(node) for node, depth in _with_depths(tree) if depth % LEVELS_PER_THREAD == 0}
    for node, kind in kinds.items():
        object.__setattr__(node, "__class__", _relaying(cast(Any, kind)))
    try:
        yield
    finally:
        for node, kind in kinds.items():
            object.__setattr__(node, "__class__", kind)
