"""fastai's callbacks, of versions 1 and 2: the order of their hooks around backward and step."""

from __future__ import annotations

from torchlint._engine.guards import NEVER
from torchlint._engine.machine import Machine
from torchlint._engine.values import Arguments, Obj, Value, only
from torchlint._models.events import ZeroGrad
from torchlint._models.hooks import call_hook
from torchlint._models.optimizers import Optimizers
from torchlint._models.tensors import Tensors
from torchlint._syntax import ir

CALLBACK = "fastai.Callback"
HOOKS = {
    "start": ("on_train_begin", "before_fit"),
    "epoch": ("on_epoch_begin", "before_epoch", "before_train"),
    "batch": ("on_batch_begin", "before_batch"),
    "forward done": ("on_loss_begin", "on_backward_begin", "after_pred", "after_loss", "before_backward"),
    "backward done": ("on_backward_end", "after_backward", "before_step"),
    "step done": ("on_step_end", "after_step"),
    "batch done": ("on_batch_end", "after_batch"),
    "epoch done": ("on_epoch_end", "after_train", "before_validate", "after_validate", "after_epoch"),
    "end": ("on_train_end", "after_fit"),
}
HOOK_NAMES = frozenset(name for names in HOOKS.values() for name in names)


class Fastai:
    def __init__(self, machine: Machine, tensors: Tensors, optimizers: Optimizers) -> None:
        self.m, self._tensors, self._optimizers = machine, tensors, optimizers

    def drive(self, callback: Obj, node: ir.Node) -> None:
        m = self.m
        given = only(callback.attrs.get("learn"))
        learner = given if isinstance(given, Obj) else m.unknown(node)
        model = m.part(learner, "model", node)
        parameters = m.calls.builtin_method(model, "parameters", Arguments(), node)
        optimizer = self._optimizers.build("torch.optim.Optimizer", Arguments([parameters]), node)
        m.put(learner.attrs, "opt", optimizer)
        for name, value in (("learn", learner), ("model", model), ("opt", optimizer)):  # a callback forwards these
            if name not in callback.attrs:
                m.put(callback.attrs, name, value)

        def fire(stage: str) -> None:
            for name in HOOKS[stage]:
                call_hook(m, callback, name, node)

        def batch(data: Value) -> None:
            fire("batch")
            loss = m.calls.call(model, Arguments([data]), node)
            fire("forward done")
            self._tensors.backward(loss, Arguments(), node)
            fire("backward done")
            self._optimizers.step(optimizer, node, "fastai")
            fire("step done")
            m.emit(ZeroGrad(optimizer, self._optimizers.owned(optimizer, node), NEVER), node)
            fire("batch done")

        def epoch(_: Value) -> None:
            fire("epoch")
            m.loops.repeat(node, batch)
            fire("epoch done")

        fire("start")
        m.loops.repeat(node, epoch)
        fire("end")
