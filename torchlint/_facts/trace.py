"""What a rule is given: the events of one root, and the facts that follow from them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from torchlint._engine.roots import Run
from torchlint._facts.containment import Containment
from torchlint._facts.flow import Flow
from torchlint._facts.gradients import Gradients
from torchlint._facts.graph import Graph
from torchlint._facts.shapes import Shapes
from torchlint._facts.storage import Storage
from torchlint._facts.switches import Switches
from torchlint._facts.timeline import Timeline
from torchlint._facts.training import Training

T = TypeVar("T")


class Trace(Timeline):
    """Facts are worked out when first asked for, and shared among the rules."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.containment = Containment()
        self.graph = Graph(self)
        self.training = Training(self, self.containment, self.graph)
        self.switches = Switches(self, self.containment, self.training)
        self.storage = Storage(self, self.containment, self.training, self.switches)
        self.gradients = Gradients(self, self.containment, self.training)
        self.flow = Flow(self)
        self.shapes = Shapes()
        self._shared: dict[Callable[[Trace], Any], Any] = {}

    def shared(self, analysis: Callable[[Trace], T]) -> T:
        """The result of `analysis(trace)`, worked out once for all the rules that ask."""
        if analysis not in self._shared:
            self._shared[analysis] = analysis(self)
        result: T = self._shared[analysis]
        return result
