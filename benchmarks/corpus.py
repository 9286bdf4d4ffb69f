"""Lints the pinned libraries, and compares the findings with the verdicts in verdicts.tsv.

    python benchmarks/corpus.py [--repositories FOLDER]

FOLDER holds checkouts of the commits in repositories.tsv, each named `owner+name`. Those that are there are linted
too. Run it after each change to a rule: read every new finding, and give it a line. It exits with 1 on a difference.
"""

from __future__ import annotations

import argparse
import csv
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from packages import CORPUS, DOWNLOADS, HERE, unpacked

#: The project, the place in it, the rule and the confidence.
Key = tuple[str, str, str, str]


def table(name: str) -> list[dict[str, str]]:
    with (HERE / name).open(encoding="utf-8", newline="") as file:
        lines = (line for line in file if not line.startswith("#"))
        return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def findings(project: str, folder: Path) -> dict[Key, str]:
    flags = ["--isolated", "--no-cache", "--exit-zero", "--ignore=TL9", "--output-format=json"]
    done = subprocess.run([sys.executable, "-m", "torchlint", "check", *flags, folder], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"torchlint failed on {project}")
    found = {}
    for record in json.loads(done.stdout):
        cell = f"cell {record['cell']}:" if record["cell"] else ""
        place = f"{Path(record['filename']).relative_to(folder).as_posix()}:{cell}{record['location']['row']}"
        found[project, place, record["code"], record["confidence"]] = record["message"]
    return found


def print_precision(verdicts: dict[Key, bool]) -> None:
    total, real = Counter(), Counter()
    for (_, _, code, confidence), is_real in verdicts.items():
        total.update([code, confidence, "all"])
        real.update([code, confidence, "all"] * is_real)
    for group in sorted(total):
        print(f"{group:8} {real[group]:4} real of {total[group]:4} {real[group] / total[group]:5.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--downloads", type=Path, default=DOWNLOADS, help="where the libraries are kept")
    parser.add_argument("--repositories", type=Path)
    options = parser.parse_args()
    projects = {pin.partition("==")[0]: unpacked(pin, options.downloads) for pin in CORPUS}
    for row in table("repositories.tsv") if options.repositories else ():
        if (folder := options.repositories / row["repository"].replace("/", "+")).is_dir():
            projects[row["repository"]] = folder
    found = {key: text for name, folder in projects.items() for key, text in findings(name, folder.absolute()).items()}
    verdicts = {
        (row["project"], row["place"], row["rule"], row["confidence"]): row["real"] == "yes"
        for row in table("verdicts.tsv")
        if row["project"] in projects
    }
    for key in sorted(found.keys() - verdicts.keys()):
        print("new", *key, found[key], sep="\t")
    for key in sorted(verdicts.keys() - found.keys()):
        print("lost" if verdicts[key] else "mended", *key, sep="\t")
    print(f"{len(projects)} projects")
    print_precision({key: is_real for key, is_real in verdicts.items() if key in found})
    sys.exit(found.keys() != verdicts.keys())


if __name__ == "__main__":
    main()
