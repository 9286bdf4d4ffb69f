"""Times torchlint beside `libcst.parse_module` alone, and beside other linters.

    python benchmarks/speed.py [PART ...] [--repeat N] [--repositories FOLDER]

The parts are: small, preview, flake8, peers, script, jobs, large, growth, projects and hook. All run by default, which
is slow. The last two need FOLDER, with checkouts named kohya-ss+sd-scripts and Nixtla+neuralforecast.

Each figure but those of growth is the least wall time of a whole process, so use an idle machine. One with a goal says
whether it is met. It stops if a run's findings differ from those with no cache, no skipping and one job.
"""

from __future__ import annotations

import argparse
import ast
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from growth import PROGRAMS, Files
from packages import CORPUS, DOWNLOADS, HERE, unpacked

from torchlint._run.cache import DEFAULT_FOLDER, FOLDER_VARIABLE
from torchlint._run.entry_points import EntryPoints
from torchlint._run.settings.settings import Resolver

PARTS = ("small", "preview", "flake8", "peers", "script", "jobs", "large", "growth")
PARTS_ON_REPOSITORIES = ("projects", "hook")
SMALL = ("stable-baselines3", "opacus", "d3rlpy", "torchattacks", "tianshou")
LARGE = "transformers==5.27.1"
SD_SCRIPTS, NEURALFORECAST = "kohya-ss+sd-scripts", "Nixtla+neuralforecast"
#: A training script of about 300 lines.
SCRIPT = "examples/imdb.py"
#: Much of its package imports it. Every algorithm calls its `get_device`, and four of six call its `polyak_update`.
HELPER = "stable_baselines3/common/utils.py"
#: The file to edit, the function in it that gains a statement, what that is, and the goal.
EDITS = (
    (SCRIPT, None, "a training script", 0.15),
    ("stable_baselines3/ppo/ppo.py", None, "an algorithm", None),
    (HELPER, "get_device", "a helper's most used function", 0.4),
    (HELPER, "polyak_update", "a helper's function that trains", 0.4),
    (HELPER, None, "a much imported helper", 0.4),
)
#: Helpers of sd-scripts that do not train: a short one, a long one, and one that uses the project's largest module.
HELPERS = ("library/device_utils.py", "library/custom_train_functions.py", "library/config_util.py")
SAMPLE_SIZE = 4
MAX_MEGABYTES = 1000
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
#: flake8 has no option that turns a plugin off.
FLAKE8_ALONE = """
import sys
from flake8.main.cli import main
from flake8.plugins import finder
find = finder.find_plugins
finder.find_plugins = lambda *given: [plugin for plugin in find(*given) if plugin.package != "torchlint"]
sys.exit(main())
"""
#: Checks a first folder, which does all imports, and prints the mean CPU time of the others.
CHECK_AFTER_THE_START = """
import gc, os, sys, time
from torchlint._cli import main
gc.disable()  # as in `python -m torchlint`
ends = []
for folder in sys.argv[1:]:
    try:
        main(["check", "--isolated", "--exit-zero", "--output-format=json", "--no-cache", "--jobs=1", folder])
    except SystemExit as end:
        assert not end.code
    ends.append(time.process_time())
print((ends[-1] - ends[0]) / (len(ends) - 1), flush=True)
os._exit(0)
"""
CHECK = (sys.executable, "-m", "torchlint", "check", "--isolated", "--exit-zero", "--output-format=json")
COLD = ("--no-cache", "--jobs=1")

Command = Sequence[str | Path]


class Timing(NamedTuple):
    seconds: float
    #: Of the largest process.
    megabytes: int
    output: bytes


def run_once(command: Command, folder: Path, may_fail: bool) -> Timing:
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, int(may_fail)):
        sys.exit(f"{command[0]} ended with {process.returncode}")
    return Timing(time.perf_counter() - start, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10), output)


def show(title: str, timing: Timing, unit: Timing, goal: float | None = None) -> None:
    ratio = timing.seconds / unit.seconds
    is_met = goal is not None and 0 < ratio <= goal and timing.megabytes < MAX_MEGABYTES
    verdict = "" if goal is None else f"  {'meets' if is_met else 'MISSES'} {goal:g} x"
    print(f"{title:62} {timing.seconds:7.2f} s {ratio:6.2f} x {timing.megabytes:5} MiB{verdict}", flush=True)


def agree(*timings: Timing) -> None:
    if len({timing.output for timing in timings}) > 1:
        sys.exit("the findings differ")


def lines_in(folders: Sequence[Path]) -> int:
    return sum(file.read_bytes().count(b"\n") for folder in folders for file in folder.rglob("*.py"))


def less(timing: Timing, other: Timing) -> Timing:
    return timing._replace(seconds=timing.seconds - other.seconds)


def edit(file: Path, function: str | None) -> None:
    """Adds a statement before the last one of a function's body, or else at the end of the file."""
    lines = file.read_bytes().splitlines(keepends=True)
    if function is None:
        lines.append(b"x = 1\n")
    else:
        (last,) = (each.body[-1] for each in ast.parse(b"".join(lines)).body if getattr(each, "name", "") == function)
        lines.insert(last.lineno - 1, b" " * last.col_offset + b"edited = 1\n")
    file.write_bytes(b"".join(lines))


def likeliest_slow(project: Path) -> list[Path]:
    """The largest files that call `backward`, and those that are largest with the entry points that they bring."""
    entry_points, files = EntryPoints(Resolver({}, isolated=True)), sorted(project.rglob("*.py"))
    sizes = {file: file.stat().st_size for file in files if b".backward(" in file.read_bytes()}
    totals = {file: sum(each.stat().st_size for each in (file, *entry_points.of([file]))) for file in files}
    return [*dict.fromkeys(file for by in (sizes, totals) for file in sorted(by, key=by.get)[-SAMPLE_SIZE:])]


class Benchmark:
    """Each command runs in the scratch folder, so that is where its cache goes. A unit is timed when first needed."""

    def __init__(self, downloads: Path, repositories: Path | None, scratch: Path, repeat: int) -> None:
        self._downloads, self._repositories, self._scratch, self._repeat = downloads, repositories, scratch, repeat
        self._wholes: dict[Path, Timing] = {}

    def _time(
        self, command: Command, repeat: int = 0, before: Callable[[], object] = tuple, may_fail: bool = False
    ) -> Timing:
        timings = []
        for _ in range(repeat or self._repeat):
            before()
            timings.append(run_once(command, self._scratch, may_fail))
        return min(timings)

    def _clear_cache(self) -> None:
        shutil.rmtree(self._scratch / DEFAULT_FOLDER, ignore_errors=True)

    @cached_property
    def _small(self) -> list[Path]:
        originals = [unpacked(pin, self._downloads) for pin in CORPUS if pin.partition("==")[0] in SMALL]
        return [shutil.copytree(folder, self._scratch / folder.name) for folder in originals]

    def _in_small(self, pattern: str) -> Path:
        return next(file for folder in self._small for file in folder.rglob(pattern))

    def _in_turns(self, *commands: Command, before: Callable[[], object] = tuple) -> list[Timing]:
        """A shared machine changes its pace from minute to minute, so runs that are compared take turns."""
        rounds = [[self._time(command, 1, before) for command in commands] for _ in range(self._repeat)]
        return [min(timings) for timings in zip(*rounds, strict=True)]

    @cached_property
    def _units(self) -> list[Timing]:
        parse, cold = self._in_turns([sys.executable, "-c", BARE_PARSE, *self._small], [*CHECK, *COLD, *self._small])
        show(f"bare parse, {lines_in(self._small):,} lines", parse, parse)
        show("torchlint, cold, one job", cold, parse, 2.5)
        return [parse, cold]

    @property
    def _parse(self) -> Timing:
        return self._units[0]

    @property
    def _cold(self) -> Timing:
        return self._units[1]

    @cached_property
    def _import(self) -> Timing:
        timing = self._time([sys.executable, "-c", "import libcst"], 10)
        show("import libcst", timing, timing)
        return timing

    def small(self) -> None:
        self._with_each_saving("torchlint", [*CHECK, *self._small], self._cold)

    def preview(self) -> None:
        check = [*CHECK, "--preview", *self._small]
        cold = self._time([*check, *COLD], 1)
        show("with --preview, cold, one job", cold, self._parse)
        self._with_each_saving("with --preview", check, cold)

    def _with_each_saving(self, title: str, check: Command, cold: Timing) -> None:
        reference = [*check, *COLD, "--no-skipping"]
        unskipped = self._time(reference, 1)
        show(f"{title}, cold, one job, no skipping", unskipped, self._parse)
        filling = self._time(check, 1, self._clear_cache)
        show(f"{title}, filling the cache, all cores", filling, self._parse)
        warm = self._time(check, 5)
        show(f"{title}, warm", warm, self._parse, 0.06)
        agree(unskipped, cold, filling, warm)
        originals = {file: file.read_bytes() for file in (self._in_small(pattern) for pattern, *_ in EDITS)}
        for pattern, function, what, goal in EDITS:
            edited = self._time(check, 5, partial(edit, self._in_small(pattern), function))
            show(f"{title}, warm, {what} edited", edited, self._parse, goal)
        agree(edited, self._time(reference, 1))
        for file, content in originals.items():
            file.write_bytes(content)

    def flake8(self) -> None:
        """What the plugin adds, against a cold `torchlint check`."""
        flags = ["--isolated", "--jobs=1", "--exit-zero", *self._small]
        with_plugin = [sys.executable, "-m", "flake8", *flags]
        without = [sys.executable, "-c", FLAKE8_ALONE, *flags]
        alone, check, cold = self._in_turns(
            without, [*CHECK, *COLD, *self._small], with_plugin, before=self._clear_cache
        )
        show("flake8 without the plugin, one job", alone, self._parse)
        show("torchlint, cold, against that", check, alone, 1)
        show("the plugin adds, cold, against torchlint", less(cold, alone), check, 1.5)
        warm = self._time(with_plugin, 1)
        show("flake8 with the plugin, warm, against flake8 without", warm, alone)
        agree(cold, warm)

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
        alone = self._new_project()
        copy = Path(shutil.copy(self._in_small(SCRIPT), alone))
        show(f"torchlint, one script of {lines_in([alone])} lines", self._time([*CHECK, *COLD, copy], 10), self._import)

    def _new_project(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        (folder / ".git").mkdir()
        return folder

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
        self._show_pace(unpacked(LARGE, self._downloads))

    def projects(self) -> None:
        for folder in (self._repositories / name for name in (SD_SCRIPTS, NEURALFORECAST)):
            self._show_pace(folder)
            agree(self._whole(folder), self._time([*CHECK, *COLD, "--no-skipping", folder], 1))

    def _whole(self, folder: Path) -> Timing:
        if folder not in self._wholes:
            self._wholes[folder] = self._time([*CHECK, *COLD, folder], 1)
        return self._wholes[folder]

    def _show_pace(self, folder: Path) -> None:
        lines = lines_in([folder])
        at_that_pace = self._cold._replace(seconds=self._cold.seconds * lines / lines_in(self._small))
        show(f"{folder.name}, {lines:,} lines, against the set's pace", self._whole(folder), at_that_pace, 2)

    def hook(self) -> None:
        """One file of sd-scripts with an empty cache. It gets one job, as the whole project does."""
        project, hook = self._repositories / SD_SCRIPTS, [*CHECK, "--force-exclude", "--jobs=1"]
        for name in HELPERS:
            show(name, self._time([*hook, project / name], 5, self._clear_cache), self._import, 4)
        whole = self._whole(project)
        show("all of sd-scripts", whole, whole)
        for file in likeliest_slow(project):
            show(str(file.relative_to(project)), self._time([*hook, file], 1, self._clear_cache), whole, 0.2)

    def growth(self) -> None:
        """In CPU time, without the start. The short program is checked ten times, so noise weighs alike on both."""
        for program, size in PROGRAMS:
            start, small, large = (self._project_of(program(length)) for length in (1, size, 10 * size))
            rounds = [
                (self._mean_after(start, *[small] * 10), self._mean_after(start, large)) for _ in range(self._repeat)
            ]
            short, long = map(min, zip(*rounds, strict=True))
            show(f"{program.__name__.replace('_', ' ')}: {10 * size} against {size}", long, short, 13)

    def _project_of(self, files: Files) -> Path:
        folder = self._new_project()
        for name, text in files.items():
            (folder / name).write_text(text)
        return folder

    def _mean_after(self, start: Path, *folders: Path) -> Timing:
        timing = self._time([sys.executable, "-c", CHECK_AFTER_THE_START, start, *folders], 1)
        return timing._replace(seconds=float(timing.output.split()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--downloads", type=Path, default=DOWNLOADS, help="where libraries and linters are kept")
    parser.add_argument("--repositories", type=lambda name: Path(name).absolute(), metavar="FOLDER")
    options = parser.parse_args()
    parts = options.parts or (PARTS + PARTS_ON_REPOSITORIES if options.repositories else PARTS)
    if unknown := {*parts} - {*PARTS, *PARTS_ON_REPOSITORIES}:
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in (SD_SCRIPTS, NEURALFORECAST) if {*parts} & {*PARTS_ON_REPOSITORIES} else ():
        if options.repositories is None or not (options.repositories / name).is_dir():
            parser.error(f"`--repositories` must name a folder that holds {name}")
    os.environ.pop(FOLDER_VARIABLE, None)
    for package in ("torchlint", "rules"):  # as pip does, where the install is not editable
        compileall.compile_dir(HERE.parent / package, quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options.downloads.absolute(), options.repositories, Path(scratch), options.repeat)
        for part in parts:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
