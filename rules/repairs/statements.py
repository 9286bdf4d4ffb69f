"""TL507 and TL508: make a statement do what it was written for."""

from __future__ import annotations

from torchlint.api import (
    Discard,
    Event,
    Located,
    Obj,
    Store,
    View,
    grad_enabled,
    is_detached,
    is_sure_tensor,
    is_weight,
    only,
    tables,
)
from torchlint.fixes import Code, Fix, append, code_at, enclose, imported_name, replace

from .naming import is_local, is_mentioned_after, is_plain, scope_of, variables_in

#: With `_`, these write the same values into the tensor itself.
WITH_AN_INPLACE_FORM = frozenset(
    "abs add addcdiv addcmul clamp clamp_max clamp_min clip div exp index_add index_copy index_fill lerp log "
    "masked_fill masked_scatter mul nan_to_num neg pow relu round scatter scatter_add sqrt sub tril triu".split()
)
#: Their result is not a new form of their input.
NOT_TO_ASSIGN = frozenset({"sort", "type", "clone"})
#: A call of these would move the model away from its data.
MOVES = frozenset({"cuda", "half"})
NOT_VALUES = frozenset({"Parameter", "half", "double", "bfloat16", "detach", "requires_grad_"})
#: A value is worked out again for each parameter group, so it may call only these.
PURE = frozenset("abs cos exp float int log max min pow round sqrt".split())


def keep_result(discard: Discard, tensor: Obj) -> Fix | None:
    call = code_at(discard)
    function = call.part("func")
    if function is None or call.parent != call.statement or call.name in NOT_TO_ASSIGN:
        return None
    *_, file = call.around()
    if not is_sure_tensor(tensor) and "torch" not in file.text:
        return None  # a widget has a `detach` too
    if (call.name or "").endswith("_"):
        return _start_in_place(discard, call, tensor)
    if is_weight(tensor):  # rebinding would put a plain tensor in the parameter's place
        method = function.part("attr")
        if method is None or imported_name(call) or call.name not in WITH_AN_INPLACE_FORM or not is_detached(tensor):
            return None
        return Fix(f"use `{call.name}_`", replace(method, f"{call.name}_"))
    source: Code | None = call
    while source is not None and source.kind == "Call":
        source = source.argument(0, "input") if imported_name(source) else source.receiver
    if source is None or not is_plain(source) or source.name == "data":
        return None
    if source.kind == "Name" and not (is_local(source.text, discard) and is_mentioned_after(source.text, call)):
        return None
    if source.kind == "Subscript" or (source.kind == "Attribute" and not tensor.holders and tensor.owner is None):
        return None  # the container may be a tuple
    return Fix(f"assign the result to `{source.text}`", replace(call, f"{source.text} = ", call))


def _start_in_place(discard: Discard, call: Code, tensor: Obj) -> Fix | None:
    """`x.mul(a).add_(b)` is meant to reach whatever holds `x`, which an assignment would not."""
    first = call.receiver
    if first is None or first.kind != "Call" or first.name not in WITH_AN_INPLACE_FORM or imported_name(first):
        return None
    function = first.part("func")
    method = function and function.part("attr")
    if method is None or not is_plain(first.receiver) or (grad_enabled(discard) and not is_detached(tensor)):
        return None
    return Fix(f"use `{first.name}_`", replace(method, f"{first.name}_"))


def make_effective(write: Event, target: Located, form: str) -> Fix | None:
    code = code_at(write)
    if form == "uncalled method":
        return None if code.name in MOVES else Fix("add `()`", append(code, "()"))
    statement = code.statement
    written, value = statement.part("targets") or statement.part("target"), statement.part("value")
    if written is None or value is None or value.kind in ("Tuple", "Yield") or not isinstance(target, Obj):
        return None
    if form == "optimizer setting":
        return _set_in_groups(statement, written, value)
    if statement.kind != "Assign":
        return None
    if form in ("state entry", "loop variable"):
        return _copy_into(write, statement, written, value)
    holder, name = written.receiver, written.part("attr")
    if holder is None or name is None or not holder.is_primary:
        return None
    if form == "training" and value.text in ("True", "False"):
        method = "train" if value.text == "True" else "eval"
        return Fix(f"call `{method}()`", replace(statement, holder, f".{method}()"))
    if form in ("requires_grad", "misspelling") and tables.MODULE in target.roles:
        return Fix("call `requires_grad_`", replace(statement, holder, ".requires_grad_(", value, ")"))
    # The flag can be set only on a leaf.
    if form == "misspelling" and is_weight(target):
        return Fix("write `requires_grad`", replace(name, "requires_grad"))
    return None


def _set_in_groups(statement: Code, written: Code, value: Code) -> Fix | None:
    """Not if the code reads the attribute back, which would then be missing."""
    optimizer, setting = written.receiver, "lr" if written.name == "learning_rate" else written.name
    *_, file = statement.around()
    if (
        optimizer is None
        or not is_plain(optimizer)
        or any(each.kind == "Call" and each.name not in PURE for each in value.within())
    ):
        return None
    mentions = (each for each in file.within() if each.kind == "Attribute" and each.name == written.name)
    namesakes = (each for each in mentions if each.receiver is not None and each.receiver.name == optimizer.name)
    if any(each.parent is None or each.parent.part("targets") != each for each in namesakes if each != written):
        return None
    taken = {each.text for each in variables_in(scope_of(statement))}
    group = next((name for name in ("group", "param_group") if name not in taken), None)
    if group is None:
        return None
    header = enclose(statement, f"for {group} in {optimizer.text}.param_groups:")
    return Fix("set it in each parameter group", header, replace(written, f'{group}["{setting}"]'))


def _copy_into(write: Event, statement: Code, written: Code, value: Code) -> Fix | None:
    new = only(write.value) if isinstance(write, Store) else None
    # `p = p.to(device)` and `p = nn.Parameter(...)` are not about the values.
    if not isinstance(new, Obj) or not is_sure_tensor(new) or value.name in tables.CONVERSIONS | NOT_VALUES:
        return None
    if isinstance(new, View) and not is_weight(new):
        return None
    if written.kind == "Name":
        return Fix("write into it with `copy_`", replace(statement, written, ".data.copy_(", value, ")"))
    state = written.part("value")
    if written.kind == "Subscript" and state is not None and state.kind == "Call" and state.name == "state_dict":
        return Fix("write into it with `copy_`", replace(statement, written, ".copy_(", value, ")"))
    return None
