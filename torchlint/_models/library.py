"""Routes the interpreter's questions to the models."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache

from torchlint._engine.budget import DEEP
from torchlint._engine.classes import Class
from torchlint._engine.events import Call, Event, Iterate, Operation, Store
from torchlint._engine.guards import Guard
from torchlint._engine.machine import Machine
from torchlint._engine.reach import result_may_mention, words_of
from torchlint._engine.values import (
    CONTAINERS,
    NAMED,
    NONE,
    REPRESENTATIVE,
    Arguments,
    External,
    Function,
    Obj,
    Value,
    candidates,
    constant,
    is_one_shot,
    only,
    options,
)
from torchlint._models import deepspeed, fastai, huggingface, lightning, naming, tables
from torchlint._models.accelerate import ACCELERATOR, COLLECTIVE_FUNCTIONS, FABRIC, Launchers
from torchlint._models.accumulating import Accumulating
from torchlint._models.arithmetic import are_all_arithmetic, is_an_activation
from torchlint._models.contexts import Contexts
from torchlint._models.cues import CUE_NAMES
from torchlint._models.deepspeed import DeepSpeed
from torchlint._models.distributed import RANK_ZERO_ONLY, Distributed
from torchlint._models.events import (
    Autocast,
    Backward,
    Clip,
    Collective,
    Move,
    Rebind,
    Recur,
    ReentrantCheckpoint,
    Save,
    SchedulerStep,
    SetMode,
    Step,
    Write,
)
from torchlint._models.fastai import Fastai
from torchlint._models.huggingface import HuggingFace
from torchlint._models.lightning import LIGHTNING_MODULE, TRAINER, Lightning
from torchlint._models.loaders import drops_its_last_batch
from torchlint._models.modules import MEMBERS, MOVES, Modules, kinds, representative
from torchlint._models.monitors import MONITORING_CALLBACKS
from torchlint._models.observers import Observers
from torchlint._models.optimizers import GROUPS, Optimizers
from torchlint._models.recurrent import may_hide_a_cell, may_lose_a_state
from torchlint._models.schedulers import TORCH_SCHEDULERS
from torchlint._models.sharding import FSDP_MODULE, IS_SHARDED, Sharding
from torchlint._models.signatures import bind
from torchlint._models.tables import MODULE, OPTIMIZER, PARAMETER, SCALER, SCHEDULER, TENSOR
from torchlint._models.tensors import Tensors, View, is_tensor, is_weight, itself, root
from torchlint._models.views import destination
from torchlint._project.keepers import WeightWords
from torchlint._syntax import ir

MODULE_ONLY_METHODS = frozenset(
    "parameters named_parameters modules named_modules children named_children state_dict load_state_dict train eval "
    "zero_grad forward".split()
)
#: The keywords that `checkpoint` does not hand on to its function.
CHECKPOINT_KEYWORDS = frozenset(
    "use_reentrant preserve_rng_state context_fn determinism_check debug early_stop".split()
)
#: Code that writes to weights has one of these.
WEIGHT_WRITING = frozenset(
    "data load_state_dict vector_to_parameters copy_ add_ sub_ mul_ div_ lerp_ clamp_ addcmul_ addcdiv_ "
    "zero_ fill_ normal_ uniform_ masked_fill_ _foreach_add_ _foreach_mul_ _foreach_lerp_ _foreach_copy_".split()
)
CONTAINER_TYPES = frozenset(f"builtins.{name}" for name in ("list", "tuple", "dict", "set", "str", "int", "float"))


@lru_cache(maxsize=4096)
def _role(kind: str) -> str | None:
    package, _, name = kind.rpartition(".")
    is_a_layer = package == "torch.nn" and name[:1].isupper() and not name.endswith(("Parameter", "Buffer", "Options"))
    if is_a_layer or kind == LIGHTNING_MODULE or kind in tables.WRAPPERS:
        return MODULE
    if (package == "torch.optim" and (name[:1].isupper() or name == "?")) or kind == tables.ZERO_OPTIMIZER:
        return OPTIMIZER
    if package == "torch.optim.lr_scheduler":
        return SCHEDULER
    return {"torch.amp.GradScaler": SCALER, "torch.Tensor": TENSOR, "torch.nn.Parameter": PARAMETER}.get(kind)


def _may_change_a_weight(event: Event) -> bool:
    """Whether it does, or is a call that a deep look may show to."""
    if not isinstance(event, Call):
        return isinstance(event, Rebind) or (isinstance(event, Write) and is_weight(event.target))
    if event.skipped is not None:
        return event.may_mention(WEIGHT_WRITING)
    maker = event.receiver and event.receiver.origin  # `average = build_average(model)`, and then `average.swap()`
    if not isinstance(maker, Call) or maker.skipped is None:
        return False
    return result_may_mention(maker.skipped, maker.arguments, event.name, WEIGHT_WRITING)


class TorchLibrary:
    sure_landmarks = frozenset({"backward", "manual_backward"})
    landmarks = sure_landmarks | frozenset(
        "step zero_grad optim fit training_step RNN GRU LSTM RNNCell GRUCell LSTMCell init_process_group "
        "rank_zero_only".split()
    )
    actions = landmarks | frozenset(
        "train eval state_dict load_state_dict requires_grad requires_grad_ set_epoch DistributedSampler "
        "DistributedDataParallel lr_scheduler GradScaler unscale_ clip_grad_norm_ clip_grad_value_ "
        "FullyShardedDataParallel fully_shard get_model_state_dict set_model_state_dict".split()
    )
    telling_variables = frozenset({"optim", "lr_scheduler"})
    vocabulary = landmarks | frozenset(
        "parameters named_parameters state_dict load_state_dict Parameter weight grad autocast copy_ "
        "all_reduce all_gather barrier fully_shard get_model_state_dict set_model_state_dict".split()
    )
    parts = tables.LOSSES | {
        name.rpartition(".")[2] for name in (*tables.LAYERS, *tables.LAYER_FUNCTIONS, tables.DATA_LOADER)
    }
    # A project has methods called `fit`, data called `train` and models called `LSTM`.
    own_work = (actions | vocabulary) - {"fit", "train", "RNN", "GRU", "LSTM"}
    own_work |= {"nn", "DataLoader", "Trainer", "callbacks", "EarlyStopping", "ModelCheckpoint"}
    weight_words = WeightWords(
        tables.PARAMETER_NAMES
        | tables.BUFFER_NAMES
        | frozenset("parameters named_parameters buffers named_buffers state_dict".split()),
        tables.VIEWS | tables.DETACHING | {name.rpartition(".")[2] for name in tables.VIEW_FUNCTIONS},
    )
    frameworks = frozenset("torch lightning pytorch_lightning lightning_fabric accelerate fastai".split())
    packages = frameworks | {"numpy"}
    look_alikes = frozenset("chainer megengine mindspore mxnet paddle jittor warp".split())
    cues = CUE_NAMES
    canonical = staticmethod(naming.canonical)
    star_import = staticmethod(naming.star_import)

    def __init__(self, machine: Machine) -> None:
        self.m = machine
        self._tensors = Tensors(machine)
        self._modules = Modules(machine, self._tensors)
        accumulating = Accumulating(machine)
        self._optimizers = Optimizers(machine, accumulating)
        self._contexts = Contexts(machine)
        self._launchers = Launchers(machine, self._tensors, self._optimizers, self._contexts, accumulating)
        self._lightning = Lightning(machine, self._tensors, self._optimizers, self._contexts)
        self._fastai = Fastai(machine, self._tensors, self._optimizers)
        self._huggingface = HuggingFace(machine, self._tensors, self._optimizers)
        self._distributed = Distributed(machine)
        self._sharding = Sharding(machine, self._tensors, self._modules, self._optimizers)
        self._deepspeed = DeepSpeed(machine, self._tensors, self._modules, self._optimizers)
        self._observers = Observers(machine)

    def annotated(self, obj: Obj, type_name: str) -> None:
        role = _role(type_name)
        if role is not None:
            obj.declare_role(role)
        if obj.cls is None and (type_name in tables.LAYERS or type_name in (ACCELERATOR, FABRIC)):
            obj.kind = type_name
        if type_name == TRAINER:
            obj.add_role(lightning.IS_TRAINER)

    def touches_storage(self, names: Iterable[str]) -> bool:
        return any(name in tables.DETACHING or (name.endswith("_") and not name.startswith("_")) for name in names)

    def is_plain_data(self, value: Value) -> bool:
        obj = only(value)
        if type(obj) is not Obj or (obj.origin is not None and obj.origin.name in ("size", "dim")):
            return False  # these are there to be tested, and a test of merged values is in doubt
        return obj.kind is None and obj.cls is None and obj.roles <= {NAMED, TENSOR}

    def is_model(self, bases: frozenset[str]) -> bool:
        return any(_role(base) == MODULE for base in bases)

    def is_worth_naming(self, obj: Obj) -> bool:
        return MODULE in obj.roles or OPTIMIZER in obj.roles

    def only_computes(self, code: Value) -> bool:
        if isinstance(code, External):
            return is_an_activation(code.name)
        if isinstance(code, Function):
            words = words_of([(code.module, code.node)], ())
        elif isinstance(code, Class) and code.externals <= {"torch.nn.Module"}:
            words = words_of([(cls.module, method) for cls in code.mro for method in cls.methods.values()], ())
        else:
            return False
        if words is None or self.touches_storage(words):
            return False
        return words.isdisjoint(self.actions) and words.isdisjoint(self.vocabulary) and are_all_arithmetic(words)

    def may_be_of_class(self, obj: Obj, cls: Class) -> bool:
        inherited = {_role(base) for base in cls.externals}
        if any(base.startswith("torch.utils.data.") for base in cls.externals):
            return False
        if OPTIMIZER in obj.roles:
            return OPTIMIZER in inherited or "step" in cls.methods
        return MODULE not in obj.roles or MODULE in inherited or not cls.methods.keys().isdisjoint(MODULE_ONLY_METHODS)

    def call(self, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        arguments = bind(name, arguments) if name != "torch.Tensor.backward" else arguments
        m, first = self.m, arguments.get(0)
        if name.startswith("torch.distributed.") and (sharded := self._sharding.call(name, arguments, node)):
            return sharded
        if name == deepspeed.INITIALIZE:
            return self._deepspeed.initialize(arguments, node)
        if name == RANK_ZERO_ONLY:
            return self._distributed.call(name, arguments, node)
        if name in COLLECTIVE_FUNCTIONS:  # what else it does to its arguments stays unknown
            m.compute(Collective((), name.rpartition(".")[2], arguments), node)
        if name in (ACCELERATOR, FABRIC, TRAINER) or name in MONITORING_CALLBACKS:
            return m.compute(Operation((), name, arguments), node, Obj(name))
        if huggingface.SCHEDULE.fullmatch(name):
            return self._optimizers.build_scheduler(name, arguments, node)
        if not name.startswith(("torch.", "numpy.")):
            return self._observers.call(name, arguments, node)
        role = _role(name)
        if role == MODULE:
            return self._modules.build(name, arguments, node)
        if role == OPTIMIZER:
            return self._optimizers.build(name, arguments, node)
        if role == PARAMETER:
            return self._tensors.parameter(arguments, node)
        if role == SCHEDULER:
            return self._optimizers.build_scheduler(name, arguments, node)
        if role == SCALER:
            built = m.compute(Operation((), name, arguments), node, Obj(name))
            built.add_role(role)
            return built
        if name == "torch.nn.Buffer":
            return self._tensors.buffer(first or NONE, node)
        if name in tables.SAME_MODULE:
            return first
        if name == "torch.jit.script":
            return first and self._modules.script(first)
        if name in tables.PARAMETRIZING or name in tables.UNPARAMETRIZING:
            return self._modules.parametrize(name, arguments, node)
        owner, _, method = name.rpartition(".")
        if method == "from_pretrained" and owner in tables.LAYERS:
            return self._modules.from_pretrained(owner, arguments, node)
        if first is not None and _role(owner) is not None:  # `nn.Module.__init__(self)`
            rest = arguments.without_first()
            return m.distribute(
                first, node, lambda v: m.calls.builtin_method(v, method, rest, node) if isinstance(v, Obj) else None
            )
        modelled = self._contexts.call(name, arguments, node) or self._distributed.call(name, arguments, node)
        return modelled or self._observers.call(name, arguments, node) or self._function(name, arguments, node)

    def _function(self, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        m, first = self.m, arguments.get(0)
        if name == "torch.nn.utils.vector_to_parameters":
            return self._modules.vector_to_parameters(arguments, node)
        if name == "torch.autograd.backward":
            self._tensors.backward(first or NONE, arguments, node)
            return NONE
        if name == "torch.autograd.grad":
            outputs, inputs = arguments.get(0, "outputs") or NONE, arguments.get(1, "inputs") or m.unknown(node)
            if any(is_one_shot(given) for _, given in options(inputs)):
                m.emit(Iterate(inputs), node)
            self._tensors.backward(outputs, arguments, node, inputs)
            has_graph = m.conditions.truth(arguments.get(4, "create_graph") or NONE)
            return m.compute(Operation(m.flatten([outputs], node) if has_graph else (), "gradients", arguments), node)
        if name == "torch.save":
            m.emit(Save(self.m.flatten([arguments.get(0, "obj") or NONE], node)), node)
            return NONE
        if name.startswith("torch.nn.utils.clip_grad"):
            limit = arguments.get(1, "max_norm") or arguments.get(None, "clip_value")
            return self._optimizers.clip(name.rpartition(".")[2], arguments.get(0, "parameters") or NONE, limit, node)
        if name.startswith(("torch.hub.", "torch.jit.", "torch.multiprocessing.")) or name in (
            "torch.load",
            "torch.nn.?",
        ):
            return None
        if name.startswith(("torch.ops.", "torch.classes.")) and not name.startswith("torch.ops.aten."):
            return None  # an extension's own, whatever it is called
        if name == "torch.utils.checkpoint.checkpoint" and first is not None:
            rest = arguments.without_first()
            rest.keywords = {key: value for key, value in rest.keywords.items() if key not in CHECKPOINT_KEYWORDS}
            start = m.time
            result = m.calls.call(first, rest, node)
            self._note_reentrant(arguments, start, node)
            return result
        return self._tensors.function(name, arguments, node)

    def _note_reentrant(self, arguments: Arguments, start: int, node: ir.Node) -> None:
        """With a warning, torch takes a `use_reentrant` that is left out for True."""
        is_reentrant = constant(arguments.keywords.get("use_reentrant", NONE), False) in (True, None)
        if is_reentrant and not arguments.spread and not arguments.spread_keywords:
            self.m.emit(ReentrantCheckpoint(tuple(arguments.positional[1:]), start), node)

    def invoke(self, callee: Obj, arguments: Arguments, node: ir.Node) -> Value | None:
        self._revise_tensor_guess(callee)
        if MODULE in callee.roles or (callee.cls is not None and callee.cls.lookup("forward")):
            return self._modules.call(callee, arguments, node)
        return None

    @staticmethod
    def _revise_tensor_guess(obj: Obj) -> Obj:
        """`requires_grad_` and `to` suit a tensor and a module alike. This use suits only a module."""
        unmoved = obj
        while isinstance(unmoved, View) and unmoved.operation in MOVES:
            unmoved = unmoved.base
        is_guess = isinstance(unmoved.origin, Call) and unmoved.roles - {NAMED} == {tables.LEAF}
        if not is_guess:
            return obj
        unmoved.roles = unmoved.roles - {tables.LEAF} | {MODULE}
        return unmoved

    def is_plain_method(self, name: str) -> bool:
        return name in tables.PLAIN_METHODS and name not in tables.VIEWS and name not in tables.BLIND_TO_THE_RECEIVER

    def method(self, receiver: Obj, name: str, arguments: Arguments, node: ir.Node) -> Value | None:
        if isinstance(receiver, CONTAINERS):
            return None
        if name in MODULE_ONLY_METHODS:
            receiver = self._revise_tensor_guess(receiver)
        if name == "full_tensor" and receiver.cls is None:
            return self._sharding.full_tensor(receiver, node)
        if is_tensor(receiver):
            return self._tensors.method(receiver, name, arguments, node)
        is_an_engine = receiver.kind == tables.DEEPSPEED_ENGINE
        modelled = (
            (self._deepspeed if is_an_engine else self._sharding).method(receiver, name, arguments, node)
            or self._optimizers.method(receiver, name, arguments, node)
            or self._lightning.method(receiver, name, arguments, node)
            or self._modules.method(receiver, name, arguments, node)
            or self._launchers.method(receiver, name, arguments, node)
            or self._distributed.method(receiver, name, arguments, node)
            or self._observers.method(receiver, name, arguments, node)
        )
        if modelled is not None or MODULE in receiver.roles or receiver.kind is not None:
            return modelled
        computed = isinstance(receiver.origin, Operation) and receiver.origin.name != "deepcopy"
        if name in MOVES and (receiver.cls is not None or not (computed or name in tables.OTHER_DTYPES)):
            # A module stays itself. So may a tensor, for all that is known of this one.
            self.m.emit(Move(receiver, destination(name, arguments)), node)
            return receiver
        if name == "train" and len(arguments.values()) == 0:
            self.m.calls.unknown(name, arguments, node, None, receiver)
            return receiver
        return None if receiver.cls is not None else self._tensors.method(receiver, name, arguments, node)

    def overrides(self, receiver: Obj, name: str) -> bool:
        """A project's optimizer is checked as a root of its own, and is one step to its users."""
        if name not in ("step", "zero_grad", "state_dict", "load_state_dict") or OPTIMIZER not in receiver.roles:
            return False
        inside = any(
            next(iter(frame.arguments.values()), None) is receiver and frame.function and frame.function.owner
            for frame in self.m.frame.stack()
        )
        return GROUPS in receiver.attrs and not inside

    def attribute(self, obj: Obj, name: str, node: ir.Node) -> Value | None:
        if isinstance(obj, CONTAINERS):
            return None
        modelled = (
            self._modules.attribute(obj, name, node)
            or self._optimizers.attribute(obj, name, node)
            or self._distributed.attribute(obj, name, node)
            or self._launchers.attribute(name)
        )
        if modelled is not None or obj.cls is not None or obj.kind is not None:
            return modelled
        return self._tensors.attribute(obj, name, node)

    def store_attribute(self, obj: Obj, name: str, value: Value, node: ir.Node) -> bool:
        if obj.cls is None and obj.kind is None:
            return self._tensors.store_attribute(obj, name, value, node)
        return self._modules.store_attribute(obj, name, value, node)

    def subscript(self, obj: Obj, key: Value, node: ir.Node) -> Value | None:
        return self._tensors.subscript(obj, key, node)

    def store_item(self, obj: Obj, key: Value, value: Value, node: ir.Node) -> bool:
        if MEMBERS in obj.attrs:
            self.m.attributes.release(obj, self.m.containers.load(obj.attrs[MEMBERS], key, node))
            self.m.attributes.hold(obj, value)
        if not is_tensor(obj):
            return False
        self._tensors.write(self._tensors.index(obj, key, node), "setitem", self.m.flatten([value], node), node)
        return True

    def update(self, obj: Obj, operator: str, operand: Value, node: ir.Node) -> bool:
        if MEMBERS in obj.attrs:
            return self._modules.method(obj, "extend", Arguments([operand]), node) is not None
        if not is_tensor(obj):
            return False
        self._tensors.write(obj, f"{operator}_", self.m.flatten([operand], node), node)
        return is_weight(obj) or isinstance(obj, View)

    def members(self, obj: Obj) -> Obj | None:
        members = obj.attrs.get(MEMBERS)
        return members if isinstance(members, Obj) else None

    def member_at(self, each: Obj, position: int, node: ir.Node) -> Obj | None:
        return self._modules.member_at(each, position, node)

    def copy(self, obj: Obj, deep: bool, node: ir.Node) -> Value | None:
        if not is_tensor(obj):
            return None
        if not deep:
            return self._tensors.view(obj, "copy", node)
        duplicate = self._tensors.operate("deepcopy", Arguments([obj]), node)
        duplicate.roles |= obj.roles & {PARAMETER, tables.BUFFER}
        return duplicate

    def copy_group_member(self, obj: Obj, copy: Callable[[Value], Value], node: ir.Node) -> Value | None:
        owner = itself(obj).owner
        if owner is None or REPRESENTATIVE not in itself(obj).roles or MODULE not in owner.roles:
            return None
        module = copy(owner)
        if not isinstance(module, Obj):
            return None
        return representative(self.m, module, PARAMETER, node)

    def copied(self, original: Obj, duplicate: Obj, deep: bool, node: ir.Node) -> None:
        self._modules.copied(original, duplicate, deep, node)

    def is_worth_repeating(self, store: Store) -> bool:
        for obj in candidates(store.contents):
            if (isinstance(obj, View) and is_weight(obj)) or (
                store.into == "append" and MODULE in obj.roles and obj.loop is not store.loop
            ):
                return True
        if isinstance(store.node, ir.AugAssign) and self._adds_up_tensors(store):
            return True
        return may_lose_a_state(store)

    def _adds_up_tensors(self, store: Store) -> bool:
        total = only(store.value)
        if not isinstance(total, Obj) or total.origin is None or self.m.budget.depth is not DEEP:
            return False
        terms = candidates(total.origin.arguments.positional[1:])
        return any(term.origin is not None and term.origin.name not in tables.NOT_DIFFERENTIABLE for term in terms)

    def expects_error(self, manager: Obj) -> bool:
        return isinstance(manager.origin, Call) and "raises" in manager.origin.name.lower()

    def is_training(self, event: Event) -> bool:
        if isinstance(event, Call) and event.skipped and any(map(drops_its_last_batch, candidates(event.operands))):
            return True  # a script that only evaluates shows no other sign
        if event.contexts and any(isinstance(c, Autocast) for c in event.contexts) and _may_change_a_weight(event):
            return True
        return isinstance(event, (Backward, Step, Recur, Collective)) or may_hide_a_cell(event)

    def acts_on_training(self, event: Event) -> bool:
        if isinstance(event, Write):
            return is_weight(event.target)
        if isinstance(event, Call) and event.name == "set_epoch":
            return True
        return event.changes_state or isinstance(event, (SetMode, SchedulerStep, Save, Clip))

    def is_instance(self, obj: Obj, type_name: str) -> Guard | bool | None:
        if type_name == FSDP_MODULE and IS_SHARDED in obj.attrs:
            return self._sharding.is_sharded(obj)
        if type_name in ("torch.Tensor", "torch.nn.Parameter") and MODULE in obj.roles and not is_tensor(obj):
            return False
        if type_name == "torch.Tensor":
            return True if is_tensor(obj) else False if obj.kind or obj.cls else None
        if type_name in CONTAINER_TYPES and (MODULE in obj.roles or OPTIMIZER in obj.roles or is_weight(obj)):
            return False
        known = obj.cls.externals if obj.cls is not None else {obj.kind} if obj.kind else set()
        role = _role(type_name)
        if type_name in tables.WRAPPERS | {tables.DISTRIBUTED_SAMPLER} and obj.kind is not None:
            return obj.kind == type_name
        if role == SCHEDULER and obj.kind in TORCH_SCHEDULERS and type_name in TORCH_SCHEDULERS:
            return obj.kind == type_name
        if type_name in known or (type_name in ("torch.nn.Module", "torch.optim.Optimizer") and role in obj.roles):
            return True
        if type_name == "torch.nn.Parameter" and PARAMETER in root(obj).roles:
            return True
        return False if known and role == MODULE and "?" not in known and type_name != "torch.nn.Module" else None

    def enter(self, manager: Obj, node: ir.Node) -> bool:
        return self._contexts.enter(manager, node) or self._sharding.enter(manager, node)

    def leave(self, manager: Obj) -> None:
        self._contexts.leave(manager)
        self._lightning.leave(manager)

    def hooks(self, bases: frozenset[str]) -> frozenset[str]:
        if bases & {LIGHTNING_MODULE, lightning.CALLBACK}:
            return frozenset(lightning.HOOK_ORDER)
        if huggingface.TRAINER in bases:
            return huggingface.HOOK_NAMES
        return fastai.HOOK_NAMES if fastai.CALLBACK in bases else frozenset()

    def drive(self, instance: Obj, node: ir.Node) -> None:
        if huggingface.TRAINER in kinds(instance):
            self._huggingface.drive(instance, node)
        else:
            (self._fastai if fastai.CALLBACK in kinds(instance) else self._lightning).drive(instance, node)
