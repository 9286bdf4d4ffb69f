"""Loaders that give each of their workers, or each rank, the same samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from torchlint._engine.classes import Class
from torchlint._engine.events import Call, Computation, Draw, Enter, Loop, Operation
from torchlint._engine.guards import ALWAYS, Guard
from torchlint._engine.reach import held_by, words_of
from torchlint._engine.values import Const, Obj, Seq, Value, candidates, constant, only, options
from torchlint._facts.answers import Answer, Doubt
from torchlint._facts.conditions import tested
from torchlint._facts.feeds import as_part, dataset_of, datasets_of, has_a_sampler, ingredients
from torchlint._facts.places import call_chain
from torchlint._facts.ranks import RANK_NAMES, tells_the_rank
from torchlint._facts.refusals import done_by_a_refused_call
from torchlint._facts.seeds import is_for_a_gpu
from torchlint._models import loaders
from torchlint._models.distributed import is_spawned
from torchlint._models.events import Backward, Prepare
from torchlint._models.loaders import has_hidden_settings, setting
from torchlint._models.randomness import STATE_WORDS, TORCH, seeded_by
from torchlint._models.tables import DDP, DISTRIBUTED_SAMPLER
from torchlint._project.bindings import decorator_names
from torchlint._syntax import ir
from torchlint._syntax.walk import walk

if TYPE_CHECKING:
    from torchlint._facts.trace import Trace

#: Code that reaches one of these can tell its workers apart: it asks, draws at random, or takes from a shared source.
WORKER_WORDS = frozenset(
    "get_worker_info worker_id getpid current_process random rand randn randint randperm rand_like randn_like shuffle "
    "choice choices permutation multinomial uniform normal rng default_rng Queue queue recv step load_dataset "
    "WebDataset DataPipeline".split()
)
WORLD_WORDS = frozenset("world_size get_world_size num_replicas num_processes process_index RANK".split())
#: What these return is data, and no stream that could share itself out among workers.
PLAIN_PACKAGES = ("builtins.", "glob.", "pathlib.", "pandas.", "csv.", "torch.load")

_UNKNOWN = Answer(doubts=(Doubt(ALWAYS, None),))


class RepeatedByWorkers(NamedTuple):
    """On `path`, each worker of `loader` runs the whole of the iterable `dataset`."""

    loader: Obj
    dataset: Obj
    path: Guard
    #: None where the number is a setting.
    workers: int | None
    tells_workers_apart: Answer


class RepeatedByRanks(NamedTuple):
    """On `path`, the ranks of `wrapper` get one `seed`, and each has `training` read the whole of `loader`."""

    loader: Obj
    wrapper: Obj
    seed: Computation
    training: Loop | Draw
    path: Guard
    depends_on_the_rank: Answer


def repeated_by_workers(trace: Trace) -> Iterator[RepeatedByWorkers]:
    """The loaders that run a project's `IterableDataset` in several workers."""
    for loader in trace.feeds.built:
        dataset = dataset_of(loader)
        if dataset is None or dataset.cls is None or dataset.cls.externals != {loaders.ITERABLE_DATASET}:
            continue
        if has_hidden_settings(loader) or constant(setting(loader, "worker_init_fn") or Const(None), ...) is not None:
            continue
        for path, workers in options(setting(loader, "num_workers"), loader.birth):
            count = constant(workers)
            if not isinstance(workers, Const) or (isinstance(count, int) and count > 1):
                number = count if isinstance(count, int) else None
                yield RepeatedByWorkers(loader, dataset, path, number, _tells_workers_apart(dataset, dataset.cls))


def _words_of(instance: Obj, cls: Class, methods: Iterable[str]) -> frozenset[str] | None:
    holders = ((cls.lookup(name) or cls, name) for name in methods if name in cls.methods)
    return words_of([(holder.module, cls.methods[name]) for holder, name in holders], [instance])


def _tells_workers_apart(dataset: Obj, cls: Class) -> Answer:
    words = _words_of(dataset, cls, ["__iter__"])
    if words is None or "__iter__" not in cls.methods or _reaches_an_abstract_method(dataset, words):
        return _UNKNOWN
    methods = [cls.methods[name] for name in cls.reached("__iter__") | cls.reached("__next__")]
    code = [(node, method) for method in methods for node in walk(method.body)]
    samples = any(isinstance(node, ir.Attribute) and node.name == "sample" for node, _ in code)
    if samples or not words.isdisjoint(WORKER_WORDS):
        return Answer(ALWAYS)
    streams = {name for node, method in code for name in _attributes_iterated(node, method)} - cls.methods.keys()
    return Answer() if all(_is_plain_data(dataset.attrs.get(name)) for name in streams) else _UNKNOWN


def _reaches_an_abstract_method(dataset: Obj, words: frozenset[str]) -> bool:
    """Whether a subclass supplies some of the code, in the dataset or in what it holds."""
    classes = (held.cls for held in held_by([dataset], words) if isinstance(held, Obj) and held.cls is not None)
    methods = (method for cls in classes for name, method in cls.methods.items() if name in words)
    return any(map(_is_abstract, methods))


def _is_abstract(method: ir.FunctionDef) -> bool:
    always_raises = any(isinstance(statement, ir.Jump) for statement in method.body)
    return always_raises or "abstractmethod" in decorator_names(method.decorators)


def _attributes_iterated(node: ir.Node, method: ir.FunctionDef) -> Iterator[str]:
    """The attributes of `self` that a loop, `yield from`, `iter`, `map` or the like goes through, or hands on."""
    iterables: list[ir.Expr] = []
    if isinstance(node, ir.For | ir.Clause):
        iterables = [node.iterable]
    elif isinstance(node, ir.Yield | ir.Return) and node.value is not None:
        hands_on = node.delegates if isinstance(node, ir.Yield) else method.name == "__iter__"
        iterables = [node.value] if hands_on else []
    elif isinstance(node, ir.Call):
        name = getattr(node.function, "name", None)
        is_iteration = name in ("iter", "next", "map", "filter", "zip", "enumerate", "cycle", "chain", "islice")
        iterables = [*node.positional] if is_iteration else []
    instance = [parameter.name for parameter in method.positional[:1]]
    for iterable in iterables:
        source = iterable.function if isinstance(iterable, ir.Call) else iterable
        while isinstance(source, ir.Attribute) and isinstance(source.value, ir.Attribute):
            source = source.value
        if isinstance(source, ir.Attribute) and isinstance(source.value, ir.Name) and source.value.name in instance:
            yield source.name


def _is_plain_data(value: Value | None) -> bool:
    """Whether it is no stream out of sight. A project's own class has been searched for its words."""

    def is_plain(obj: Obj) -> bool:
        origin = obj.origin
        if isinstance(obj, Seq) or obj.cls is not None:
            return obj.cls is None or all(base.startswith("torch.") for base in obj.cls.externals)
        return isinstance(origin, Operation) or (origin is not None and origin.name.startswith(PLAIN_PACKAGES))

    return value is not None and all(map(is_plain, candidates([value])))


def repeated_by_ranks(trace: Trace) -> Iterator[RepeatedByRanks]:
    """The loaders without a sampler that train a model in `DistributedDataParallel`, after one seed for all ranks."""
    built = (event.result for event in trace.computing([DDP]))
    entered = (entry.manager for entry in trace.of(Enter) if entry.manager.kind == DDP)
    wrapper = next(built, None) or next(entered, None)
    if wrapper is None or not trace.of(Backward) or trace.of(Prepare) or trace.computing([DISTRIBUTED_SAMPLER]):
        return
    seed = _common_seed(trace, wrapper)
    starts = trace.computing(["init_process_group"])
    if seed is None or any(constant(start.arguments.get(None, "world_size")) == 1 for start in starts):
        return
    trained = [(loader, read) for loader in trace.feeds.built if (read := trace.feeds.training_on(loader))]
    if any(has_a_sampler(loader) or setting(loader, "generator") for loader, _ in trained):
        return  # a flag may pick the sharded one of two loaders
    for loader, training in trained:
        path = wrapper.birth & seed.guard & loader.birth & training.guard
        reseeded = done_by_a_refused_call(trace, STATE_WORDS - {"seed"}, 0)  # `args.seed` is everywhere
        yield RepeatedByRanks(loader, wrapper, seed, training, path, _depends_on_the_rank(trace, loader) | reseeded)


def _common_seed(trace: Trace, wrapper: Obj) -> Computation | None:
    """A seeding of torch's global generator, if every seed in the trace is the same on all ranks."""
    seeds = [event for event in trace.of(Computation) if "seed" in event.name.rpartition(".")[2]]
    if not all(_is_the_same_everywhere(seed) for seed in seeds):
        return None
    of_torch = (seed for seed in seeds if TORCH in seeded_by(seed) and not is_for_a_gpu(seed))
    return next((seed for seed in of_torch if not _stays_in_the_parent(seed, wrapper)), None)


def _stays_in_the_parent(seed: Computation, wrapper: Obj) -> bool:
    """Whether a seed is set on the way to `spawn`. A new process repeats only the script's other statements."""
    worker = next(filter(is_spawned, wrapper.frame.stack()), None)
    if worker is None or worker in seed.frame.stack():
        return False
    *_, seeding = call_chain(seed)
    *_, spawning = call_chain(wrapper)
    statements = ({*walk([statement])} for statement in spawning.frame.module.source.module.body)
    return any({seeding.node, spawning.node} <= nodes for nodes in statements)


def _is_the_same_everywhere(seed: Computation) -> bool:
    """Whether it is given a number or a setting as it stands, whatever the rank."""
    given = [*candidates(seed.arguments.values())]
    are_settings = all(obj.origin is None and obj.owner is not None and not tells_the_rank(obj) for obj in given)
    is_by_device = "device_specific" in seed.arguments.keywords or not seed.arguments.values()
    return are_settings and not is_by_device and not _asks_the_rank(seed.guard)


def _asks_the_rank(guard: Guard) -> bool:
    return any(map(tells_the_rank, ingredients(obj for unknown in guard.unknowns() for obj in tested(unknown))))


def _depends_on_the_rank(trace: Trace, loader: Obj) -> Answer:
    """Whether the rank has a part in the dataset, or in which of a batch's samples reach the loss."""
    datasets = datasets_of(loader)
    if not datasets or not all(map(_is_a_plain_dataset, datasets)):
        return _UNKNOWN
    inputs = ingredients(held_by([*datasets, setting(loader, "collate_fn")]))
    changes = (call for call in trace.of(Call) if not datasets.isdisjoint((call.receiver, *candidates(call.operands))))
    inputs |= ingredients(call.result for call in changes)
    is_chosen_by_rank = any(_asks_the_rank(obj.birth.given(loader.birth)) for obj in inputs)
    of_the_loss = (obj for obj in trace.feeds.sources_of_losses if not _is_a_device(trace, obj))
    skips = (backward.guard.given(loader.birth) for backward in trace.of(Backward))
    if is_chosen_by_rank or any(map(tells_the_rank, (*inputs, *of_the_loss))) or any(map(_asks_the_rank, skips)):
        return Answer(ALWAYS)
    is_open = any(_may_know_the_rank(obj) for obj in inputs)
    return _UNKNOWN if is_open else Answer()


def _is_a_device(trace: Trace, obj: Obj) -> bool:
    """Whether a rank only says where tensors are made."""
    readers = [reader for reader in trace.flow.readers(obj) if isinstance(reader, Computation)]
    used = [reader for reader in readers if reader.result in trace.feeds.sources_of_losses]
    return bool(used) and all(
        reader.name in ("device", "format") or only(reader.arguments.keywords.get("device")) is obj for reader in used
    )


def _is_a_plain_dataset(dataset: Obj) -> bool:
    """Whether no code out of sight could share it out among the ranks."""
    if (part := as_part(dataset)) is not None:
        return all(map(_is_a_plain_dataset, part.whole))
    if dataset.cls is not None:
        return all(base.startswith(loaders.PLAIN_DATASET_PACKAGES) for base in dataset.cls.externals)
    origin = dataset.origin
    is_known = origin is not None and origin.name.startswith(loaders.PLAIN_DATASET_PACKAGES)
    return is_known or isinstance(dataset, Seq) or isinstance(origin, Operation)


def _may_know_the_rank(obj: Obj) -> bool:
    """Whether it is the root's argument, which may be a rank, or comes from code that names one."""
    origin = obj.origin
    if isinstance(obj.node, ir.Parameter) and obj.owner is None and obj.cls is None:
        return not obj.attrs  # one whose attributes are read holds the settings
    if obj.cls is not None:
        words = _words_of(obj, obj.cls, obj.cls.methods)
    elif isinstance(origin, Call) and origin.skipped is not None:
        words = words_of([(origin.skipped.module, origin.skipped.node)], [])
    else:
        return False
    return words is None or not words.isdisjoint(WORLD_WORDS) or any(map(RANK_NAMES.fullmatch, words))
