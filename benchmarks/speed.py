"""Times `torchlint check` against `libcst.parse_module` alone on the same files.

    python benchmarks/speed.py FOLDER [--repeat N]

Both run as whole processes, one after the other. The figure is the least CPU time of the repeats.
"""

import argparse
import resource
import subprocess
import sys

BARE_PARSE = """
import pathlib, sys, libcst
for file in sorted(pathlib.Path(sys.argv[1]).rglob("*.py")):
    libcst.parse_module(file.read_bytes())
"""


def cpu_seconds(*arguments: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--repeat", type=int, default=1)
    options = parser.parse_args()
    check = ("-m", "torchlint", "check", "--no-cache", "--exit-zero", options.folder)
    runs = [(cpu_seconds("-c", BARE_PARSE, options.folder), cpu_seconds(*check)) for _ in range(options.repeat)]
    parse, lint = map(min, zip(*runs, strict=True))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
    print(f"parse {parse:.1f} s, torchlint {lint:.1f} s, ratio {lint / parse:.2f}, peak memory {peak} MiB")


if __name__ == "__main__":
    main()
