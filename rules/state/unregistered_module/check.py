from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from torchlint.api import ALWAYS, Backward, Note, Obj, Report, SetMode, Store, Trace, tables, text
from torchlint.provisional import (
    Dict,
    Seq,
    are_registered,
    depends_on_mode,
    has_weights,
    is_built_here,
    is_left_unused,
    layers_in,
    members,
    module_methods,
    only,
    subject,
)

from ...base import BuiltInRule
from .fix import register_layers


class UnregisteredModule(BuiltInRule):
    """Layers or parameters are reachable only through a plain list, tuple or dict on a module.

    ## Why it matters
    A module registers only what is assigned to it directly. Layers in a plain container are missing from
    `parameters()` and `state_dict()`, and `to()` and `eval()` pass them by. They run, and are never trained or
    saved.

    ## Example
    ```python
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [torch.nn.Linear(4, 4) for _ in range(3)]


    assert len(list(Net().parameters())) == 6
    ```

    ## Use instead
    ```python
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(3))


    assert len(list(Net().parameters())) == 6
    ```

    ## Limits
    It is silent where the class collects the parameters itself, as in a `get_params` method, where an optimizer or
    code out of sight is given them, and where the method that sets the attribute deletes it again. These are taken to
    be hidden on purpose:

    - a teacher: a layer that is frozen, or a model from elsewhere that gets no gradients;
    - one model alone in a list;
    - a copy that is taken after the constructor has run.

    ## Preview
    The class has a `forward`, none of its methods reads the container, and no other code is seen to run the layers.
    """

    code = "TL502"
    name = "unregistered-module"
    probe = ".probe:UnregisteredModuleProbe"
    scope = "torch"
    needs = (Store,)

    def check(self, trace: Trace) -> Iterator[Report]:
        for store in trace.of(Store):
            module = store.holder
            if store.into != "attribute" or module is None or module.cls is None or tables.MODULE not in module.roles:
                continue
            container = only(store.value)
            if not isinstance(container, Seq | Dict):
                continue
            layers = [layer for layer in members(container) if _needs_registering(trace, module, layer)]
            layer = next((layer for layer in layers if not _is_a_snapshot(layer)), None)
            if layer is None or _hides_one_model(container, layer):
                continue
            effect = "are never trained or saved" if has_weights(layer) else "ignore `eval()`"
            kind = "Parameter" if tables.PARAMETER in layer.roles else "Module"
            cause = Note(store, "is a plain container", "container")
            yield Report(
                cause,
                f"the layers in `{text(subject(store))}` are not registered, and {effect}",
                f"use `nn.{kind}{'Dict' if isinstance(container, Dict) else 'List'}`",
                [cause, Note(layer, "is held by nothing else", "layer")],
                fix=partial(register_layers, trace, store, container),
                about=[container],
                absent=[are_registered(trace, store, container, layers)],
                preview=is_left_unused(trace, store, layer),
            )


def _needs_registering(trace: Trace, module: Obj, layer: Obj) -> bool:
    """Whether it has weights to learn or a mode to follow, and is no teacher."""
    if not is_built_here(layer) or not (has_weights(layer) or any(map(depends_on_mode, layers_in(layer)))):
        return False
    if layer.birth.implies(trace.training.frozen(layer, math.inf)):
        return False
    if any(method.module is module for method in module_methods(layer)):
        return True
    evaluated = (switch.module for switch in trace.of(SetMode) if not switch.training)
    learns = any(trace.training.receives(backward, (ALWAYS, layer)) for backward in trace.of(Backward))
    return learns and not any(trace.containment.within(layer, model) for model in evaluated)


def _is_a_snapshot(layer: Obj) -> bool:
    is_a_copy = layer.origin is not None and layer.origin.name == "deepcopy"
    return is_a_copy and all(method.name != "__init__" for method in module_methods(layer))


def _hides_one_model(container: Seq | Dict, layer: Obj) -> bool:
    is_alone = isinstance(container, Seq) and len(container.exact(container.birth) or ()) == 1
    return is_alone and layer.cls is not None and layer.loop is container.loop
