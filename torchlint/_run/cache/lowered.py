"""The IR of each file that was parsed, so that other runs and other workers need not parse it."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from torchlint._project.disk import digest
from torchlint._run.cache.folder import MALFORMED, Folder
from torchlint._syntax import columns, ir


class Lowered(NamedTuple):
    folder: Folder
    #: Tells the code that parses and lowers.
    build: str

    def load(self, path: Path, origin: str | bytes) -> ir.Module | None:
        return self.load_by_digest(path, _digest_of(origin))

    def load_by_digest(self, path: Path, of_origin: str) -> ir.Module | None:
        with suppress(*MALFORMED):
            return columns.decode(self.folder.read(("lowered", path), self.build + of_origin))
        return None

    def keep(self, path: Path, origin: str | bytes, module: ir.Module) -> None:
        with suppress(ValueError):  # Python refuses to print a number with thousands of digits
            self.folder.write(("lowered", path), self.build + _digest_of(origin), columns.encode(module))


def _digest_of(origin: str | bytes) -> str:
    """For bytes it is what `Disk` answers. A coding line may give them another meaning than the same text has."""
    return digest(origin) if isinstance(origin, bytes) else f"text {digest(origin.encode(errors='surrogatepass'))}"
