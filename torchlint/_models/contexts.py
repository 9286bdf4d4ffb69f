"""torch's context managers: gradient modes and autocast."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint._engine.conditions import may_be
from torchlint._engine.events import Enter, Event, Frame, Operation, self_of
from torchlint._engine.guards import ALWAYS, NEVER, Guard
from torchlint._engine.machine import Machine
from torchlint._engine.values import NONE, TRUE, Arguments, Obj, Value, constant
from torchlint._models.events import Autocast, ClearAutocastCache
from torchlint._models.tables import MODULE
from torchlint._models.views import dtype_named
from torchlint._syntax import ir

AUTOCAST = "torch.autocast"
NO_GRAD = "torch.no_grad"
ENABLE_GRAD = "torch.enable_grad"
INFERENCE_MODE = "torch.inference_mode"
SET_GRAD_ENABLED = "torch.set_grad_enabled"
SET_CACHE_ENABLED = "torch.set_autocast_cache_enabled"
GRAD_MODES = frozenset({NO_GRAD, ENABLE_GRAD, INFERENCE_MODE, SET_GRAD_ENABLED})
AUTOCASTS = frozenset({AUTOCAST, "torch.cuda.amp.autocast", "torch.cpu.amp.autocast"})
#: The role of a region that a framework opens only under some settings.
FRAMEWORK_REGION = "framework region"


def switched(state: Guard, when: Guard, to: Guard) -> Guard:
    """A state, once it is set `to` something on the paths `when`."""
    return (state - when) | (when & to)


def grad_enabled(event: Event) -> Guard:
    """The paths on which an event records a graph."""
    enabled = ALWAYS
    for entered in event.contexts:
        kind = entered.manager.kind
        if kind in (NO_GRAD, INFERENCE_MODE):
            enabled -= entered.guard & entered.enabled
        elif kind in (ENABLE_GRAD, SET_GRAD_ENABLED):
            enabled = switched(enabled, entered.guard, entered.enabled)
    return enabled


def switched_off_by_a_models_caller(event: Event) -> Guard:
    """The paths on which an event inside a model records no graph, by the choice of the code that calls the model."""
    model = next(_models_running(event.frame), None)
    modes = (entered for entered in event.contexts if entered.manager.kind in GRAD_MODES)
    if model is None or any(model in _models_running(entered.frame) for entered in modes):
        return NEVER
    return event.guard - grad_enabled(event)


def _models_running(frame: Frame) -> Iterator[Obj]:
    """The modules whose methods are on the stack, the innermost first."""
    return (obj for obj in map(self_of, frame.stack()) if obj is not None and MODULE in obj.roles)


class Contexts:
    def __init__(self, machine: Machine) -> None:
        self.m = machine

    def call(self, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        m = self.m
        if name in AUTOCASTS:
            unseen = m.unknown(node) if arguments.spread_keywords else None
            enabled = arguments.get(None, "enabled") or unseen or TRUE
            casts_nothing = may_be(arguments.get(None, "dtype"), lambda dtype: dtype_named(dtype) == "float")
            if casts_nothing is not NEVER:
                enabled = m.expressions.outcome(m.conditions.truth(enabled) - casts_nothing, node)
            return self.autocast(enabled, node, arguments.get(None, "cache_enabled"))
        if name in GRAD_MODES:
            manager = m.compute(Operation((), name, arguments), node, Obj(name))
            manager.attrs["enabled"] = arguments.get(0, "mode") or TRUE
            if name == SET_GRAD_ENABLED:  # it takes effect at once, with or without `with`
                self.enter(manager, node)
            return manager
        if name == SET_CACHE_ENABLED:
            self._push(Enter(m.adopt(Obj(name), node), m.conditions.truth(arguments.get(0) or TRUE)), node)
            return NONE
        if name == "torch.clear_autocast_cache":
            m.emit(ClearAutocastCache(), node)
            return NONE
        return None

    def autocast(self, enabled: Value, node: ir.Node, cache_enabled: Value | None = None) -> Obj:
        manager = self.m.compute(Operation((), AUTOCAST, Arguments()), node, Obj(AUTOCAST))
        manager.attrs.update({"enabled": enabled, "cache_enabled": cache_enabled or NONE})
        return manager

    def enter(self, manager: Obj, node: ir.Node) -> bool:
        m = self.m
        if manager.kind != AUTOCAST and manager.kind not in GRAD_MODES:
            return False
        enabled = m.conditions.truth(manager.attrs["enabled"])
        if manager.kind == AUTOCAST:
            setting = manager.attrs["cache_enabled"]
            cached: Guard | None = None if constant(setting, ...) is None else m.conditions.truth(setting)
            self._push(Autocast(manager, enabled, cached), node)
        elif not any(entered.manager is manager for entered in m.contexts):
            self._push(Enter(manager, enabled), node)
        return True

    def leave(self, manager: Obj) -> None:
        """A gradient mode puts back the one that it found, which undoes any `set_grad_enabled` inside it."""
        m = self.m
        start = next((entered for entered in m.contexts if entered.manager is manager), None)
        if start is not None:
            undoes = manager.kind in GRAD_MODES
            m.contexts = tuple(
                entered
                for entered in m.contexts
                if entered.manager is not manager
                and not (undoes and entered.time > start.time and entered.manager.kind == SET_GRAD_ENABLED)
            )

    def _push(self, entered: Enter, node: ir.Node) -> None:
        self.m.contexts += (self.m.emit(entered, node),)
