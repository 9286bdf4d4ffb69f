"""`torch.distributed`: ranks, collective calls, worker processes, and the loaders that shard data."""

from __future__ import annotations

from torchlint._engine.events import Frame, Operation
from torchlint._engine.machine import Machine
from torchlint._engine.values import (
    RUNS_IF,
    Arguments,
    Const,
    Decorated,
    External,
    Obj,
    Seq,
    Value,
    candidates,
    constant,
    objects,
    only,
)
from torchlint._models import tables
from torchlint._models.datasets import draw_sample
from torchlint._models.events import Collective
from torchlint._models.tables import DATA_LOADER, DISTRIBUTED_SAMPLER, MAIN_PROCESS, RANK
from torchlint._syntax import ir

#: The attributes through which accelerate, Fabric and Lightning tell a process who it is.
IDENTITIES = {
    **dict.fromkeys(("is_main_process", "is_local_main_process", "is_global_zero"), MAIN_PROCESS),
    **dict.fromkeys(("process_index", "local_process_index", "global_rank"), RANK),
}
#: Where the sampler, and the other arguments that become attributes, stand.
LOADER_ARGUMENTS = {
    DATA_LOADER: {"dataset": 0, "sampler": 3, "batch_sampler": 4},
    "torch.utils.data.BatchSampler": {"sampler": 0},
    DISTRIBUTED_SAMPLER: {"dataset": 0},
}
RANK_ZERO_ONLY = "lightning.rank_zero_only"
#: The decorators of an `Accelerator` that do the same.
ON_MAIN_PROCESS = frozenset({"on_main_process", "on_local_main_process"})


def is_everyone(group: Value | None) -> bool:
    """Whether a `group` argument is the default group, which has all the ranks."""
    group = only(group)
    return (
        group is None or constant(group, ...) is None or (isinstance(group, External) and group.name.endswith(".WORLD"))
    )


def is_spawned(frame: Frame) -> bool:
    """Whether it is the call that `spawn` makes in each new process, with a rank that it has made for that."""
    return any(RANK in obj.roles and obj.node is frame.call for obj in candidates(frame.arguments.values()))


class Distributed:
    def __init__(self, machine: Machine) -> None:
        self.m = machine

    def call(self, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        m = self.m
        package, _, short = name.rpartition(".")
        if name in LOADER_ARGUMENTS:
            built = m.compute(Operation((), name, arguments), node, Obj(name))
            for attribute, position in LOADER_ARGUMENTS[name].items():
                if (given := arguments.get(position, attribute)) is not None:
                    built.attrs[attribute] = given
                    if attribute != "dataset":  # whoever gets the loader can set its sampler's epoch
                        m.attributes.hold(built, given)
            draw_sample(m, built.attrs.get("dataset"), node)
            return built
        if name == "torch.multiprocessing.spawn":
            return self._spawn(arguments, node)
        if name == RANK_ZERO_ONLY:
            return self._on_rank_zero(arguments.get(0, "fn"), node)
        if package != "torch.distributed":
            return None
        if short == "get_rank":
            rank = m.compute(Operation((), short, arguments), node)
            rank.add_role(RANK)
            return rank
        if short == "init_process_group":
            for _, rank in objects(arguments.get(None, "rank")):
                rank.add_role(RANK)
        if short == "broadcast_object_list":
            self._receive(arguments.get(0, "object_list"), node)
        is_for_some = arguments.spread_keywords or constant(arguments.get(None, "use_local_synchronization"))
        if short in tables.COLLECTIVES and is_everyone(arguments.get(None, "group")) and not is_for_some:
            return m.compute(Collective(self.m.flatten(arguments.values(), node), short, arguments), node)
        return m.operate(name, arguments, node) if short in tables.COLLECTIVES else None

    def _receive(self, listed: Value | None, node: ir.Node) -> None:
        """Replaces the members that differ by path with one that all ranks have."""
        m = self.m
        if listed is None:
            return
        lists = [obj for _, obj in objects(listed, m.guard) if isinstance(obj, Seq)]
        for position in range(min((len(each.exact(m.guard & each.birth) or ()) for each in lists), default=0)):
            sent = m.containers.load(listed, Const(position), node)
            if not isinstance(only(sent), Obj):
                received = m.calls.unknown("received", Arguments([sent]), node)
                m.containers.store(listed, Const(position), received, node)

    def _on_rank_zero(self, function: Value | None, node: ir.Node) -> Value:
        """A decorator under which only the main process calls a function, or the function with it applied."""
        m = self.m
        decorator, is_main = m.adopt(Obj(RANK_ZERO_ONLY), node), m.unknown(node)
        is_main.add_role(MAIN_PROCESS)
        decorator.attrs[RUNS_IF] = is_main
        return decorator if function is None else Decorated(function, decorator)

    def method(self, obj: Obj, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        is_a_decorator = name in ON_MAIN_PROCESS and obj.cls is None
        return self._on_rank_zero(arguments.get(0, "function"), node) if is_a_decorator else None

    def _spawn(self, arguments: Arguments, node: ir.Node) -> Value | None:
        m, worker = self.m, arguments.get(0, "fn")
        given = arguments.get(1, "args")
        rest = [] if given is None else m.containers.exact(given)
        if worker is None or rest is None:
            return None
        rank = m.unknown(node)
        rank.add_role(RANK)
        m.calls.call(worker, Arguments([rank, *rest]), node)
        return m.unknown(node)

    def attribute(self, obj: Obj, name: str, node: ir.Node) -> Value | None:
        if name not in IDENTITIES:
            return self.method(obj, name, Arguments(), node) if name in ON_MAIN_PROCESS else None
        identity = self.m.part(obj, name, node)
        identity.add_role(IDENTITIES[name])
        return identity
