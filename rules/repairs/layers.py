"""TL104, TL502 and TL506: how a module builds, holds and runs its layers."""

from __future__ import annotations

from torchlint.api import (
    Dict,
    Event,
    Obj,
    Operation,
    Seq,
    Store,
    constant,
    given,
    only,
    self_of,
    tables,
)
from torchlint.fixes import Code, Fix, Imported, code_at, replace, set_keyword, wrap

from .copies import DEEPCOPY
from .naming import self_name, variables_in

#: What torch's containers share with a list or a dict.
CONTAINER_METHODS = frozenset({"append", "extend", "items", "keys", "values", "update"})
CONTAINER_READERS = frozenset({"len", "enumerate", "zip", "list", "reversed"})
#: A container's own attributes, which it refuses as keys.
RESERVED_KEYS = frozenset(
    "apply buffers children clear compile copy cpu cuda double eval float forward get half items keys modules "
    "parameters pop to train training type update values".split()
)


def separate_layers(repetition: Event, layer: Obj) -> Fix | None:
    if isinstance(repetition, Store):
        code = code_at(given(repetition))
        code = code.part("elt") or code
        is_the_layer = code.kind in ("Name", "Attribute") and only(repetition.value) is layer
        return Fix("put a `copy.deepcopy` in each slot", wrap(code, DEEPCOPY)) if is_the_layer else None
    product = code_at(repetition)
    listed, count = product.part("left"), product.part("right")
    if count is not None and count.kind == "List":
        listed, count = count, listed
    if listed is None or count is None or listed.kind != "List" or any(v.text == "_" for v in variables_in(listed)):
        return None
    elements = listed.parts("elements")
    each = (" for _ in range(", count, ")")
    if len(elements) == 1 and elements[0] == code_at(layer):
        return Fix("build a layer for each slot", replace(product, "[", elements[0], *each, "]"))
    if len(elements) == 1 and elements[0].kind in ("Name", "Attribute"):
        return Fix(
            "put a `copy.deepcopy` in each slot", replace(product, "[", DEEPCOPY, "(", *elements, ")", *each, "]")
        )
    if code_at(layer) in elements and all(element.kind == "Call" for element in elements):
        return Fix("build layers for each repetition", replace(product, "[layer", *each, " for layer in ", listed, "]"))
    return None


def register_layers(store: Store, container: Seq | Dict) -> Fix | None:
    """torch's containers hold only layers or only parameters, under plain names, and lack some of a list's ways."""
    value, targets = code_at(given(store)), code_at(store).parts("targets")
    if value.kind not in ("List", "ListComp", "Dict", "DictComp") or len(targets) != 1 or container.open:
        return None
    if isinstance(container, Dict):
        held = [item.value for _, item in container.entries.values()]
        keys = [constant(key) for key, _ in container.entries.values()]
        if not all(isinstance(key, str) and key.isidentifier() and key not in RESERVED_KEYS for key in keys):
            return None
    else:
        held = [item.value for item in container.items]
    members = [only(each) for each in held]
    roles = (("Module", tables.MODULE), ("Parameter", tables.PARAMETER))
    kind = next((kind for kind, role in roles if all(isinstance(m, Obj) and role in m.roles for m in members)), None)
    if kind is None or not _is_used_as_a_container(targets[0]):
        return None
    name = kind + ("Dict" if isinstance(container, Dict) else "List")
    wrapper = Imported(f"torch.nn.{name}")
    return Fix(
        f"use `nn.{name}`", replace(value, wrapper, "()") if value.text in ("[]", "{}") else wrap(value, wrapper)
    )


def _is_used_as_a_container(target: Code) -> bool:
    """Judged by each mention of the attribute in the file."""
    *_, file = target.around()
    for use in file.within():
        if use.kind == "Attribute" and use.name == target.name and use != target:
            around = use.parent
            if around is None or not (
                around.kind in ("Subscript", "For", "CompFor", "Comparison", "ComparisonTarget")
                or (around.kind == "Attribute" and around.name in CONTAINER_METHODS)
                or (around.kind == "Call" and around.name in CONTAINER_READERS)
            ):
                return False
    return True


def follow_the_mode(dropout: Operation, rate_keyword: str | None) -> Fix | None:
    """`rate_keyword` is for a function with no `training`, whose rate must go to zero instead."""
    module, name, call = self_of(dropout.frame), self_name(dropout.frame), code_at(dropout)
    if module is None or tables.MODULE not in module.roles or any(a.kind == "Lambda" for a in call.around()):
        return None
    if rate_keyword is None:
        return Fix(f"pass `training={name}.training`", set_keyword(call, "training", f"{name}.training"))
    rate = call.argument(4, rate_keyword)
    if rate is None or rate.kind in ("IfExp", "NamedExpr"):
        return None
    return Fix("use a rate of zero in eval mode", replace(rate, rate, f" if {name}.training else 0.0"))
