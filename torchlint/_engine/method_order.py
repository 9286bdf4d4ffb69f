"""What is known about an object before one of its methods is called from out of sight."""

from __future__ import annotations

from collections.abc import Iterable

from torchlint._engine.classes import Class
from torchlint._engine.values import Const, Dict, Obj, Seq, options
from torchlint._syntax import ir

CONSTRUCTORS = ("__init__", "__post_init__")
MAX_PROVIDERS = 3


def _effects(cls: Class, name: str) -> list[ir.Summary]:
    """A method's summary, and those of the functions beside its class that it may hand `self` to."""
    method, module = cls.methods[name], (cls.lookup(name) or cls).module
    if method not in module.effects:
        helpers = (module.binding(mentioned)[-1] for mentioned in module.bound_among(method.summary.names))
        module.effects[method] = [method.summary, *(h.summary for h in helpers if isinstance(h, ir.FunctionDef))]
    return module.effects[method]


def attributes_set_by(cls: Class, names: Iterable[str]) -> set[str]:
    """The attributes of `self` that some methods assign, themselves or through other methods and helpers."""
    reached, written = set(names), set[str]()
    pending = [*reached]
    while pending:
        for summary in _effects(cls, pending.pop()):
            called = (cls.methods.keys() & summary.self_reads) - reached
            written |= summary.self_writes
            reached |= called
            pending += called
    return written


def forget_mutable_state(cls: Class, instance: Obj) -> None:
    """Other methods may have run since the constructor, so flags and empty containers are no longer known."""
    summaries = [summary for name in cls.methods if name not in CONSTRUCTORS for summary in _effects(cls, name)]
    written = set().union(*(summary.self_writes for summary in summaries))
    filled = written.union(*(summary.self_fills for summary in summaries))
    for name, value in list(instance.attrs.items()):
        if isinstance(value, Obj) and name not in filled:
            continue
        held = [option for _, option in options(value)]
        if all(isinstance(option, Const) and (name in written or option.value is None) for option in held):
            del instance.attrs[name]
        elif name in filled:
            for container in held:
                if isinstance(container, (Seq, Dict)):
                    container.open = True


def providers_of(cls: Class, instance: Obj, name: str) -> list[str]:
    """For each attribute that a method needs and nothing has set, the one method that sets it."""
    own = [summary for method in cls.reached(name) for summary in _effects(cls, method)]
    written = set().union(*(summary.self_writes for summary in own))
    needed = set().union(*(summary.self_reads for summary in own)).difference(cls.methods, *(s.self_fills for s in own))
    empty = {attribute for attribute in needed if _is_empty(instance.attrs.get(attribute))}
    missing = {attribute for attribute in needed - written if attribute not in instance.attrs}
    if not empty and not missing:
        return []
    fillers: dict[str, set[str]] = {}
    setters: dict[str, set[str]] = {}
    for method in cls.methods.keys() - CONSTRUCTORS:
        for summary in _effects(cls, method):
            if not (summary.self_fills or summary.self_writes):
                continue
            for attribute in summary.self_fills & empty:
                fillers.setdefault(attribute, set()).add(method)
            for attribute in (summary.self_writes - written) & (empty | missing):
                setters.setdefault(attribute, set()).add(method)
    sole = {method for methods in (setters | fillers).values() if len(methods) == 1 for method in methods}
    return [method for method in cls.methods if method in sole and name not in cls.reached(method)][:MAX_PROVIDERS]


def _is_empty(value: object) -> bool:
    return (isinstance(value, Seq) and not value.items) or (isinstance(value, Dict) and not value.entries)
