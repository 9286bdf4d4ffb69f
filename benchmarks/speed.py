"""Times torchlint beside `libcst.parse_module` alone, and beside other linters.

    python benchmarks/speed.py [PART ...] [--repeat N]

The parts are: small, peers, script, jobs, large and growth. All run by default, which takes about half an hour.
Each figure is the least wall time of a whole process, so use an idle machine. It stops if a run's findings
differ from those with no cache, no skipping and one job.
"""

from __future__ import annotations

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from growth import PROGRAMS
from packages import CORPUS, DOWNLOADS, HERE, unpacked

SMALL = ("stable-baselines3", "opacus", "d3rlpy", "torchattacks", "tianshou")
LARGE = "transformers==5.27.1"
#: A training algorithm that only `__init__.py` files import, and a training script of about 300 lines.
LEAF, SCRIPT = "*/stable_baselines3/ppo/ppo.py", "*/examples/imdb.py"
#: Each gets an environment of its own, since TorchFix pins old versions of flake8 and libcst.
PEERS = {
    "flake8": ("flake8==7.5.0", "flake8 --isolated --jobs=1 --exit-zero"),
    "TorchFix": ("torchfix==0.7.0", "flake8 --isolated --jobs=1 --exit-zero --select=TOR"),
    "torch-preflight": ("torch-preflight==0.5.0", "torch-preflight check --jobs=1 --quiet"),
}
BARE_PARSE = """
import pathlib, sys, libcst
for folder in sys.argv[1:]:
    for file in sorted(pathlib.Path(folder).rglob("*.py")):
        libcst.parse_module(file.read_bytes())
"""
CHECK = (sys.executable, "-m", "torchlint", "check", "--isolated", "--exit-zero", "--output-format=json")
COLD = ("--no-cache", "--jobs=1")

Command = Sequence[str | Path]


class Timing(NamedTuple):
    seconds: float
    #: Of the largest process.
    megabytes: int
    output: bytes


def run_once(command: Command, may_fail: bool) -> Timing:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, int(may_fail)):
        sys.exit(f"{command[0]} ended with {process.returncode}")
    return Timing(time.perf_counter() - start, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10), output)


def show(title: str, timing: Timing, unit: Timing) -> None:
    ratio = timing.seconds / unit.seconds
    print(f"{title:44} {timing.seconds:7.2f} s {ratio:6.2f} x {timing.megabytes:5} MiB", flush=True)


def agree(*timings: Timing) -> None:
    if len({timing.output for timing in timings}) > 1:
        sys.exit("the findings differ")


def lines_in(folders: Sequence[Path]) -> int:
    return sum(file.read_bytes().count(b"\n") for folder in folders for file in folder.rglob("*.py"))


class Benchmark:
    def __init__(self, downloads: Path, scratch: Path, repeat: int) -> None:
        self._downloads, self._scratch, self._repeat = downloads, scratch, repeat
        originals = [unpacked(pin, downloads) for pin in CORPUS if pin.partition("==")[0] in SMALL]
        self._small = [shutil.copytree(folder, scratch / folder.name) for folder in originals]
        self._parse = self._time([sys.executable, "-c", BARE_PARSE, *self._small])
        self._cold = self._time([*CHECK, *COLD, *self._small])
        show(f"bare parse, {lines_in(self._small):,} lines", self._parse, self._parse)
        show("torchlint, cold, one job", self._cold, self._parse)

    def _time(
        self, command: Command, repeat: int = 0, before: Callable[[], object] = tuple, may_fail: bool = False
    ) -> Timing:
        timings = []
        for _ in range(repeat or self._repeat):
            before()
            timings.append(run_once(command, may_fail))
        return min(timings)

    def small(self) -> None:
        reference, cached = [*CHECK, *COLD, "--no-skipping", *self._small], [*CHECK, "--cache-dir", self._scratch / "c"]
        unskipped = self._time(reference, 1)
        show("torchlint, cold, one job, no skipping", unskipped, self._parse)
        filling = self._time([*cached, *self._small], 1)
        show("torchlint, filling the cache, all cores", filling, self._parse)
        warm = self._time([*cached, *self._small], 5)
        show("torchlint, warm", warm, self._parse)
        agree(unskipped, self._cold, filling, warm)
        for leaf in (next(self._scratch.glob(pattern)) for pattern in (LEAF, SCRIPT)):
            edited = self._time([*cached, *self._small], 5, lambda p=leaf: p.write_bytes(p.read_bytes() + b"x = 1\n"))
            show(f"torchlint, warm, {leaf.name} edited", edited, self._parse)
        agree(edited, self._time(reference, 1))

    def peers(self) -> None:
        for name, (pin, command) in PEERS.items():
            programs = self._downloads / f"environment-{name}" / "bin"
            if not programs.exists():
                subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
            subprocess.run([programs / "pip", "install", "--quiet", pin], check=True)
            program, *flags = command.split()
            show(
                f"{name}, one job",
                self._time([programs / program, *flags, *self._small], 1, may_fail=True),
                self._parse,
            )

    def script(self) -> None:
        alone = Path(tempfile.mkdtemp(dir=self._scratch))
        (alone / ".git").mkdir()
        unit = self._time([sys.executable, "-c", "import libcst"], 10)
        show("import libcst", unit, unit)
        copy = Path(shutil.copy(next(self._scratch.glob(SCRIPT)), alone))
        show(f"torchlint, one script of {lines_in([alone])} lines", self._time([*CHECK, *COLD, copy], 10), unit)

    def jobs(self) -> None:
        corpus = [unpacked(pin, self._downloads) for pin in CORPUS]
        parse = self._time([sys.executable, "-c", BARE_PARSE, *corpus], 1)
        show(f"bare parse, {lines_in(corpus):,} lines", parse, parse)
        one, two = (self._time([*CHECK, "--no-cache", f"--jobs={jobs}", *corpus], 1) for jobs in (1, 2))
        show("torchlint, cold, one job", one, parse)
        show("torchlint, cold, two jobs", two, parse)
        print(f"two jobs are {one.seconds / two.seconds:.2f} times as fast as one")
        agree(one, two, self._time([*CHECK, *COLD, "--no-skipping", *corpus], 1))

    def large(self) -> None:
        folder = unpacked(LARGE, self._downloads)
        timing, lines = self._time([*CHECK, *COLD, folder], 1), lines_in([folder])
        at_that_pace = self._cold._replace(seconds=self._cold.seconds * lines / lines_in(self._small))
        show(f"{lines:,} lines, against the small set's pace", timing, at_that_pace)

    def growth(self) -> None:
        """The start of the process is taken off both times."""
        file = self._scratch / "grown.py"
        for program, size in PROGRAMS:
            timings = []
            for length in (1, size, 10 * size):
                file.write_text(program(length))
                timings.append(self._time([*CHECK, *COLD, file], 3))
            short, long = (timing._replace(seconds=timing.seconds - timings[0].seconds) for timing in timings[1:])
            show(f"{program.__name__.replace('_', ' ')}: {10 * size} against {size}", long, short)


def main() -> None:
    parts = ("small", "peers", "script", "jobs", "large", "growth")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--downloads", type=Path, default=DOWNLOADS, help="where libraries and linters are kept")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for package in ("torchlint", "rules"):  # as pip does, where the install is not editable
        compileall.compile_dir(HERE.parent / package, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options.downloads.absolute(), Path(scratch), options.repeat)
        for part in options.parts or parts:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
