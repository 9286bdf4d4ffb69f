"""Whether a layer that a module builds, and does not register in its constructor, is looked after in another way."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchlint._engine.events import Call, Event, Store
from torchlint._engine.guards import ALWAYS
from torchlint._engine.values import REPRESENTATIVE, Obj, candidates
from torchlint._facts.answers import Answer, Doubt
from torchlint._facts.containment import extent
from torchlint._facts.feeds import ingredients
from torchlint._facts.layers import layers_in
from torchlint._facts.module_calls import MethodCall
from torchlint._facts.places import call_chain
from torchlint._facts.reads import by_the_project
from torchlint._models.events import Forward, Freeze, Rebind, Write
from torchlint._models.tensors import HANDLES, View
from torchlint._project.summaries import effects_of
from torchlint._syntax import ir
from torchlint._syntax.walk import walk

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

RANDOM_FILLS = ("normal_", "uniform_")
REGISTERING = frozenset(
    "ModuleList ModuleDict ParameterList ParameterDict Sequential add_module register_module register_parameter "
    "setattr parameters named_parameters".split()
)
#: A class with one of these decides for itself what its parameters are.
COLLECTING_METHODS = frozenset({"parameters", "named_parameters", "__setattr__"})


def are_registered(trace: Trace, store: Store, container: Obj, layers: list[Obj]) -> Answer:
    """Whether a module holds some of the layers directly after all, or other code collects their parameters."""
    looked_up = candidates(container.attrs.values())
    if any(map(_is_held, layers)) or any(map(trace.training.is_optimized, (*layers, *looked_up))):
        return Answer(ALWAYS)
    if _has_a_collecting_method(store) or _is_deleted(store) or _is_handed_to_a_module(trace, store, container):
        return Answer(ALWAYS)
    if _are_parameters_handed_on(trace, layers):
        return Answer(ALWAYS)
    if trace.kind == "method" and _is_collected_from_outside(store):
        return Answer(ALWAYS)  # the run of that code shows whether it takes the parameters
    # A library that is given the module finds only what is registered. One that is given the layers may register them.
    calls = (call for obj in (container, *layers) for call in trace.flow.readers(obj) if isinstance(call, Call))
    given = {container, *layers}
    doubts = tuple(Doubt(ALWAYS, None) for call in calls if not given.isdisjoint(candidates(call.operands)))
    return Answer(doubts=doubts) | by_the_project(trace.happens((), [container], store, by=REGISTERING))


def is_left_unused(trace: Trace, store: Store, layer: Obj) -> bool:
    """Whether the class has a `forward`, only its constructors name the attribute, and nothing runs the layer."""
    cls = store.holder.cls if store.holder is not None else None
    if cls is None or cls.lookup("forward") is None:
        return False
    methods = (method for base in cls.mro for name, method in base.methods.items() if name != "__init__")
    if any(not method.summary.names.isdisjoint({store.slot, "getattr"}) for method in methods):
        return False
    return not any(trace.containment.within(use.weights, layer) for use in trace.graph.all_uses)


def _is_held(layer: Obj) -> bool:
    """Whether a module holds the layer, the layer that it wraps, or each of its children."""
    wraps_a_member = any(inner.time < layer.time and len(inner.holders) > 1 for inner in layers_in(layer))
    children = (part for part in candidates(layer.attrs.values()) if REPRESENTATIVE in part.roles)
    return bool(layer.holders) or wraps_a_member or any(child.holders for child in children)


def _is_handed_to_a_module(trace: Trace, store: Store, container: Obj) -> bool:
    """Whether a module is later built on a slice or a copy of the container, whose members may have been lost."""
    later = (each for each in trace.between(Store, store.time) if each.holder is store.holder)
    built = candidates(each.value for each in later)
    wrappers = (obj for obj in built if (obj.kind or "").rpartition(".")[2] in REGISTERING)
    return container in ingredients(wrappers)


def _are_parameters_handed_on(trace: Trace, layers: list[Obj]) -> bool:
    """Whether their `parameters()` go to code out of sight, such as another library's optimizer, or onto an object."""
    since, own = min(layer.time for layer in layers), {*layers}
    given = [call.operands for call in trace.between(Call, since) if call.skipped is None]
    given += [store.contents for store in trace.between(Store, since) if store.into == "attribute"]
    listed = (
        obj for values in given for obj in candidates(values) if isinstance(obj, View) and obj.operation in HANDLES
    )
    return any(extent(obj) in own for obj in listed)


def _has_a_collecting_method(store: Store) -> bool:
    methods = store.holder.cls.methods if store.holder is not None and store.holder.cls is not None else {}
    others = (method for name, method in methods.items() if name not in ("forward", store.frame.name))
    readers = (method for method in others if store.slot in method.summary.self_reads)
    return not COLLECTING_METHODS.isdisjoint(methods) or any(map(_collects_parameters, readers))


def _is_collected_from_outside(store: Store) -> bool:
    """Whether a statement outside the class takes the attribute from an object, and lists parameters or registers."""
    module, owner = store.frame.module, store.frame.function and store.frame.function.owner
    collecting = REGISTERING | {function.name for function in module.functions_mentioning(REGISTERING)}
    for statement in walk(each for each in module.source.module.body if not owner or each is not owner.node):
        if isinstance(statement, ir.For | ir.Assign | ir.AugAssign | ir.Evaluate | ir.Return):
            read = walk([statement.iterable if isinstance(statement, ir.For) else statement.value])
            holders = (node.value for node in read if isinstance(node, ir.Attribute) and node.name == store.slot)
            is_taken = any(getattr(holder, "name", None) != "self" for holder in holders)
            if is_taken and any(getattr(node, "name", None) in collecting for node in walk([statement])):
                return True
    return False


def _collects_parameters(method: ir.FunctionDef) -> bool:
    """Whether it registers or lists parameters, or hands them out for an optimizer, as `get_params` does."""
    if method.summary.names & REGISTERING:
        return True
    return "param" in method.name and (method.summary.yields or effects_of(method).returns)


def _is_deleted(store: Store) -> bool:
    """Whether the code that sets an attribute goes on to delete it. A constructor's trace may lack the `del`."""
    bodies = [(frame.function.node.body, node) for frame, node in call_chain(store) if frame.function is not None]
    later = (node for body, start in bodies for node in walk(body) if node.id > start.id)
    deleted = (node.target for node in later if isinstance(node, ir.Delete))
    targets = (each for node in deleted for each in (node.elements if isinstance(node, ir.Display) else (node,)))
    return any(isinstance(target, ir.Attribute) and target.name == store.slot for target in targets)


def is_given_weights(trace: Trace, built: list[Obj], forward: Forward) -> Answer:
    """Whether the layer is given weights that are not random, before it runs."""
    layer, first = forward.module, min(built, key=lambda obj: obj.time)
    changes: list[Write | Rebind | Freeze] = [*trace.of(Rebind), *trace.of(Freeze)]
    changes += [write for write in trace.between(Write, first.time) if not write.name.endswith(RANDOM_FILLS)]
    seen: list[Event] = [change for change in changes if trace.containment.may_overlap(layer, change.target)]
    seen += [store for store in trace.between(Store, first.time, forward.time) if store.holder is layer]
    return trace.happens(seen, built, first, forward)


def is_built_lazily(trace: Trace, built: list[Obj], call: MethodCall) -> bool:
    """Whether a layer is stored on something that outlasts the call, by code that a later call may skip."""
    stores = ((store, store.holder) for obj in built for store in trace.flow.stores(obj) if store.holder is not None)
    return any(call.may_skip(store) for store, holder in stores if holder.owner or not call.encloses(holder))
