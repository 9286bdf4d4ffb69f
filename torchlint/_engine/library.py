"""What the interpreter asks of the models. An answer of None or False leaves the matter to plain Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol

from torchlint._engine.classes import Class
from torchlint._engine.events import Event, Store
from torchlint._engine.guards import Guard
from torchlint._engine.values import Arguments, Obj, Value
from torchlint._project.keepers import WeightWords
from torchlint._syntax import ir


class Library(Protocol):
    #: Names whose mention marks a function as training code.
    landmarks: frozenset[str]
    #: The landmarks that leave no doubt, and call for a deep look at once.
    sure_landmarks: frozenset[str]
    #: Names whose mention marks a function that training code always follows, the landmarks among them.
    actions: frozenset[str]
    #: Those of them that do so even as the name of a variable.
    telling_variables: frozenset[str]
    #: Names whose mention marks a function as one that handles weights, the landmarks among them.
    vocabulary: frozenset[str]
    #: The names of the layers, losses and loaders that a script may hand to a model which a framework trains.
    parts: frozenset[str]
    #: Names whose mention shows that a script does more than configure such a model.
    own_work: frozenset[str]
    #: The names through which code gets at a model's weights.
    weight_words: WeightWords
    #: Names of which code must mention one, to give the models anything to do.
    cues: frozenset[str]
    #: Top-level packages that are known by name, and whose source is never read.
    packages: frozenset[str]
    #: The packages that the models are about, and those that look like them but work otherwise.
    frameworks: frozenset[str]
    look_alikes: frozenset[str]

    def canonical(self, name: str) -> str:
        """The one spelling of a qualified name that has several."""

    def star_import(self, modules: list[str], name: str) -> str:
        """The qualified name that `name` has, given star imports from unread modules."""

    def annotated(self, obj: Obj, type_name: str) -> None:
        """`obj` is an instance of the type."""

    def touches_storage(self, names: Iterable[str]) -> bool:
        """Whether code that mentions these names may alias a tensor, or write to one."""

    def is_plain_data(self, value: Value) -> bool:
        """Whether nothing is known of a value, except perhaps that it is a computed tensor."""

    def is_model(self, bases: frozenset[str]) -> bool:
        """Whether a class with these bases is worth following from an annotation alone."""

    def is_worth_naming(self, obj: Obj) -> bool:
        """Whether its use shows it to be something whose class matters, such as a model."""

    def only_computes(self, code: Value) -> bool:
        """Whether a function or a class does no more than an unknown one is taken to do, as an activation does."""

    def may_be_of_class(self, obj: Obj, cls: Class) -> bool:
        """Whether an instance of the class could be used as `obj` was, and is more than data."""

    def call(self, name: str, arguments: Arguments, node: ir.Node) -> Value | None: ...

    def invoke(self, callee: Obj, arguments: Arguments, node: ir.Node) -> Value | None: ...

    def is_plain_method(self, name: str) -> bool:
        """Whether a method of this name only computes, whatever unseen object it is called on."""

    def method(self, receiver: Obj, name: str, arguments: Arguments, node: ir.Node) -> Value | None: ...

    def overrides(self, receiver: Obj, name: str) -> bool:
        """Whether the model of a method is to be used although the project defines it."""

    def attribute(self, obj: Obj, name: str, node: ir.Node) -> Value | None: ...

    def store_attribute(self, obj: Obj, name: str, value: Value, node: ir.Node) -> bool: ...

    def subscript(self, obj: Obj, key: Value, node: ir.Node) -> Value | None: ...

    def store_item(self, obj: Obj, key: Value, value: Value, node: ir.Node) -> bool: ...

    def update(self, obj: Obj, operator: str, operand: Value, node: ir.Node) -> bool:
        """An augmented assignment. True if it keeps the object's identity."""

    def members(self, obj: Obj) -> Obj | None:
        """The plain container that stands behind a modelled one."""

    def member_at(self, each: Obj, position: int, node: ir.Node) -> Obj | None:
        """One of the members that an object stands for."""

    def copy(self, obj: Obj, deep: bool, node: ir.Node) -> Value | None: ...

    def copy_group_member(self, obj: Obj, copy: Callable[[Value], Value], node: ir.Node) -> Value | None:
        """The deep copy of something that stands for the members of an object, which `copy` copies along with it."""

    def copied(self, original: Obj, duplicate: Obj, deep: bool, node: ir.Node) -> None: ...

    def is_worth_repeating(self, store: Store) -> bool:
        """Whether a loop with this store in it should get a second pass."""

    def expects_error(self, manager: Obj) -> bool:
        """Whether the body of a `with` is there to fail, as in a test."""

    def is_training(self, event: Event) -> bool:
        """Whether a root with this event in it should get a deep look."""

    def acts_on_training(self, event: Event) -> bool:
        """Whether it changes or saves weights, gradients, modes or a schedule."""

    def is_instance(self, obj: Obj, type_name: str) -> Guard | bool | None: ...

    def enter(self, manager: Obj, node: ir.Node) -> bool: ...

    def leave(self, manager: Obj) -> None:
        """Takes a modelled context manager out of the machine's `contexts`."""

    def hooks(self, bases: frozenset[str]) -> frozenset[str]:
        """The methods that a framework calls on an instance of a class with these bases."""

    def drive(self, instance: Obj, node: ir.Node) -> None:
        """Calls those methods in the framework's order."""
