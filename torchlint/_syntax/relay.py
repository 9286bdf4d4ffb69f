"""Lets libcst print a very deep tree, which it must do to work out positions.

Its printer recurses through C, and Python 3.12 and 3.13 cap that at a fixed depth, whatever the recursion
limit. The cap is for each thread, so the printer moves on to a new thread every so many levels. This is
the one use of libcst's private API, and ordinary code is never deep enough to reach it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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


@contextmanager
def relayed(parents: Mapping[cst.CSTNode, cst.CSTNode]) -> Iterator[None]:
    """`parents` has each node after its parent."""
    depths: dict[cst.CSTNode, int] = {}
    for node, parent in parents.items():
        depths[node] = depths.get(parent, 0) + 1
    kinds = {node: type(node) for node, depth in depths.items() if depth % LEVELS_PER_THREAD == 0}
    for node, kind in kinds.items():
        object.__setattr__(node, "__class__", _relaying(cast(Any, kind)))
    try:
        yield
    finally:
        for node, kind in kinds.items():
            object.__setattr__(node, "__class__", kind)
