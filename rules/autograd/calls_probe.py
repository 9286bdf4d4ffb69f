"""Lets a probe see the torch calls inside a flagged expression."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode


class Calls(TorchFunctionMode):
    """Tells `note` the function, arguments and result of each. It runs inside the program, so it must not raise."""

    def __init__(self, note: Callable[[Any, tuple[Any, ...], Any], None]) -> None:
        super().__init__()
        self._note = note
        self.is_open = False

    def open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self.__enter__()  # type: ignore[no-untyped-call]

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.__exit__(None, None, None)  # type: ignore[no-untyped-call]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._note(func, args, result)
        return result
