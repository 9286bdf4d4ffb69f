"""Finds out which weights a flagged clip is about, and its limit. It is mostly given a generator, which is not ours."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from torchlint.probes import Probe, Spot, live_weights, overlap

from ..autograd.calls_probe import Calls

_READ_GRADIENT = vars(Tensor.__mro__[1])["grad"].__get__


class ClippingProbe(Probe):
    """Calls `clipped` after the spot with the role "clip", if `wants_clip` said so before it."""

    def start(self) -> None:
        self.limit: float | None = None
        self._calls = Calls(self._note_call)
        self._weights: list[Tensor] = []
        self._receiver: Tensor | None = None

    def wants_clip(self) -> bool:
        return True

    def clipped(self, spot: Spot, weights: list[Tensor]) -> None:
        """The clip has run. Some of the weights may have had no gradient."""

    def clip_failed(self, spot: Spot, weights: list[Tensor], error: BaseException) -> None:
        """It has raised."""

    def before(self, spot: Spot) -> None:
        if spot.role == "clip" and self.wants_clip():
            self.limit, self._weights, self._receiver = None, [], None
            self._calls.open()

    def operand(self, spot: Spot, value: object, slot: int | str) -> None:
        if spot.role != "clip" or not self._calls.is_open:
            return
        if isinstance(value, Tensor) and slot in ("self", 0):
            self._receiver = value
        elif isinstance(value, int | float) and self.limit is None and slot not in ("norm_type", "foreach"):
            self.limit = abs(value)

    def after(self, spot: Spot, value: object) -> None:
        if spot.role == "clip" and self._calls.is_open:
            self.clipped(spot, self._close())

    def failed(self, error: BaseException) -> None:
        if self._calls.is_open:
            self.clip_failed(self.spots("clip")[0], self._close(), error)

    def _close(self) -> list[Tensor]:
        self._calls.close()
        weights = [*{id(weight): weight for weight in self._weights}.values()] or self._owners()
        self._weights, self._receiver = [], None
        return weights

    def _note_call(self, function: Any, arguments: tuple[Any, ...], result: object) -> None:
        if function == _READ_GRADIENT:
            self._weights.append(arguments[0])

    def _owners(self) -> list[Tensor]:
        """A handwritten clamp may work on a gradient that an earlier line has read."""
        gradient = self._receiver
        if gradient is None or gradient.is_sparse:
            return []
        return [
            weight
            for _, weight in live_weights()
            if weight.is_leaf and weight.grad is not None and not weight.grad.is_sparse
            if overlap(weight.grad, gradient)
        ]
