"""Lets the probes of one process group compare notes, through files and never through a collective."""

from __future__ import annotations

import json
import uuid
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from torchlint.probes import Probe

Entry = dict[str, Any]


class Logs:
    """Each rank appends to its own log, and then reads the others. Of two ranks, the later one sees both entries."""

    def __init__(self, folder: Path, generation: int) -> None:
        self.rank, size = dist.get_rank(), dist.get_world_size()
        # A run may have many groups, in turn or at once. The ranks of this one agree on a name in its store.
        store = distributed_c10d._get_default_store()
        name = store.compare_set(f"torchlint/{folder.name}/{generation}", "", uuid.uuid4().hex).decode()
        self._paths = [folder / f"{name}-{rank}" for rank in range(size)]
        self._read_bytes = [0] * size
        self.entries: list[list[Entry]] = [[] for _ in range(size)]
        self.peers = [rank for rank in range(size) if rank != self.rank]
        self._compared = dict.fromkeys(self.peers, 0)

    def add(self, **entry: object) -> None:
        self.entries[self.rank].append(entry)
        with self._paths[self.rank].open("a") as log:
            log.write(json.dumps(entry) + "\n")

    def new_pairs(self) -> list[tuple[int, Entry, Entry]]:
        """A peer, with this rank's entry and the peer's for each position that both have reached since last time."""
        pairs = []
        for peer in self.peers:
            self._read(peer)
            done = self._compared[peer]
            new = list(zip(self.entries[self.rank][done:], self.entries[peer][done:], strict=False))
            self._compared[peer] += len(new)
            pairs += [(peer, own, other) for own, other in new]
        return pairs

    @property
    def is_ahead(self) -> bool:
        return any(done < len(self.entries[self.rank]) for done in self._compared.values())

    def _read(self, peer: int) -> None:
        if self._paths[peer].exists():
            with self._paths[peer].open("rb") as log:
                log.seek(self._read_bytes[peer])
                whole, newline, _ = log.read().rpartition(b"\n")
            self._read_bytes[peer] += len(whole + newline)
            self.entries[peer] += map(json.loads, whole.splitlines())


class RanksProbe(Probe):
    """Follows the default process group. `logs` is None while there is none of two ranks or more."""

    needs_ranks = True
    logs: Logs | None = None

    def start(self) -> None:
        self._generation = 0
        self._group: Any = None
        update = distributed_c10d._update_default_pg

        def observed(group: Any) -> None:
            update(group)
            try:
                self._follow(group)
            except (OSError, RuntimeError) as error:
                self.doubt(f"the ranks could not compare notes: {error}")

        distributed_c10d._update_default_pg = observed  # type: ignore[assignment]
        if dist.is_initialized():
            self._follow(dist.group.WORLD)

    def _follow(self, group: Any) -> None:
        if self.logs is not None:
            self.leaving()
        self.logs, self._group = None, group
        if group is not None and group.size() > 1:
            self._generation += 1
            self.logs = Logs(self.folder, self._generation)
            self.joined()

    def joined(self) -> None:
        """This process is now one rank of several."""

    def leaving(self) -> None:
        """Its group is being destroyed."""

    def is_default(self, group: object) -> bool:
        return self.logs is not None and group is self._group

    def collectives(self) -> int:
        """How many the group has started, including those that torch's C++ makes for DDP."""
        return int(self._group._get_sequence_number_for_group())

    def doubt_if_alone(self, text: str) -> None:
        if self.logs is None:
            self.doubt(f"`{text}` ran in a single process, and the fault needs two")
