"""Training code of any length, in the three shapes whose cost could grow faster than their size."""

from __future__ import annotations

STEP = "    optimizer.zero_grad()\n    x.sum().backward()\n    optimizer.step()\n"


def long_function(length: int) -> str:
    lines = "".join(
        f"    x = model(x).relu() + x * {n}\n    if x.flag{n}:\n        log.append(x.item())\n" for n in range(length)
    )
    return f"def train(model, optimizer, x, log):\n{lines}{STEP}"


def call_chain(length: int) -> str:
    links = "".join(
        f"def f{n}(model, optimizer, x):\n    f{n + 1}(model, optimizer, model(x).relu())\n" for n in range(length)
    )
    return f"{links}def f{length}(model, optimizer, x):\n{STEP}"


def branch_ladder(length: int) -> str:
    rungs = "".join(f"    elif mode == {n}:\n        x = model.head{n}(x).relu()\n" for n in range(length))
    return f"def train(model, optimizer, x, mode):\n    if mode is None:\n        pass\n{rungs}{STEP}"


PROGRAMS = [(long_function, 500), (call_chain, 500), (branch_ladder, 250)]
