"""A scratch project, and the `torchlint` command run on it in this process."""

import json
from pathlib import Path
from typing import NamedTuple

from drivers import invoke, places, write


class Done(NamedTuple):
    status: int
    stdout: str
    stderr: str
    stdout_bytes: bytes


class Project:
    """The working directory."""

    def write(self, files):
        write(Path.cwd(), files)

    def read(self, name):
        return Path(name).read_bytes().decode()

    def run(self, *arguments, stdin=None, env=None):
        result = invoke(arguments, stdin, env)
        return Done(result.exit_code, result.stdout, result.stderr, result.stdout_bytes)

    def check(self, *arguments, **options):
        return self.run("check", *arguments, **options)

    def findings(self, *arguments, **options):
        """Each as `file:row:column: code`."""
        done = self.check("--output-format=concise", *arguments, **options)
        assert done.status == (1 if done.stdout else 0), done.stderr
        return [place.replace("\0", " ") for place in places(done.stdout.replace(":cell ", ":cell\0"))]

    def records(self, *arguments, output_format="json", **options):
        done = self.check("--output-format", output_format, *arguments, **options)
        assert done.status in (0, 1), done.stderr
        return json.loads(done.stdout)

    def error(self, *arguments):
        done = self.check(*arguments)
        assert (done.status, done.stdout) == (2, "")
        return done.stderr.removeprefix("error: ").rstrip()

    def fix(self, *arguments, **options):
        return self.check("--fix", "--unsafe-fixes", *arguments, **options)

    def fixed(self, source, *arguments, name="main.py"):
        """What `--fix` makes of a file's text or bytes."""
        self.write({name: source})
        done = self.fix(name, *arguments)
        assert done.status in (0, 1), done.stderr
        return Path(name).read_bytes() if isinstance(source, bytes) else self.read(name)

    def add_rule(self, source, settings=""):
        self.write({"lint/acme.py": source, "torchlint.toml": f'local-rules = ["lint"]\n{settings}'})


def notebook(*cells, **metadata):
    """A string is a code cell. The layout is Jupyter's."""

    def code(source):
        lines = source.splitlines(keepends=True)
        return {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": [], "source": lines}

    listed = [code(cell) if isinstance(cell, str) else cell for cell in cells]
    content = {"cells": listed, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(content, indent=1, ensure_ascii=False) + "\n"
