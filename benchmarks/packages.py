"""Downloads pinned packages, and unpacks their Python files for linting."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).parent
DOWNLOADS = HERE.parent / "build" / "corpus"
CORPUS = [line for line in (HERE / "corpus.txt").read_text().splitlines() if not line.startswith("#")]


def unpacked(pin: str, downloads: Path) -> Path:
    """`pin` is `name==version`. The folder is kept for later runs."""
    folder = downloads / pin.replace("==", "-")
    if not folder.exists():
        downloads.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=downloads) as scratch:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
            subprocess.run([*pip, "--dest", scratch, pin], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wheel.extractall(Path(scratch, "source"), [name for name in wheel.namelist() if name.endswith(".py")])
            Path(scratch, "source", ".git").mkdir()  # the search for imports ends here
            Path(scratch, "source").rename(folder)
    return folder
