"""Finds and reads the project's own modules, on demand.

How a file's imports resolve depends on its place, its text and its settings alone, and never on the working
directory or on the other files of a run.

A module notes how much of it an analysis uses, so that a result can outlast an edit to the rest (`changes.py`). So what
is worked out from a module and kept for later files must come through `Project.kept` or `_from_all_of_it`, unless it
rests only on one definition and the names that it mentions.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from torchlint._core.torch_version import Target
from torchlint._project.bindings import Bindings, bindings, definitions, mere_variables, names_in, top_level
from torchlint._project.disk import ALL_OF_IT, NAMES, Disk, Question
from torchlint._project.search_path import added_folders
from torchlint._syntax import ir
from torchlint._syntax.problems import Unreadable
from torchlint._syntax.source import Source
from torchlint._syntax.walk import walk

PROJECT_MARKERS = (".git", ".hg")
MAX_ANCESTORS = 6
INIT = "__init__.py"
_SYS_PATH = re.compile(rb"sys[\s\\]*\.[\s\\]*path")
_STAR_IMPORT = re.compile(rb"import[\s\\]*\*")
_AT_THE_MARGIN = re.compile(rb"^(?:(?:def|class) +\w+|\w+ *=|from .*|import .*)", re.MULTILINE)

T = TypeVar("T")
_Answers = dict[Hashable, tuple[Any, set[Question]]]
#: Gives the IR of a file's content. The language server passes one that remembers it between edits.
Parse = Callable[[Path, str | bytes | Unreadable], Source]


def may_change_imports(content: bytes) -> bool:
    """Whether a file may have a star import or add to `sys.path`."""
    return bool(_STAR_IMPORT.search(content) or _SYS_PATH.search(content))


class _from_all_of_it(Generic[T]):
    """A cached property, each reading of which notes that all of the module is used."""

    def __init__(self, work: Callable[[ProjectModule], T]) -> None:
        self._work = work

    def __get__(self, module: ProjectModule, _: type) -> T:
        module.use_all_of_it()
        if self not in module._worked_out:
            module._worked_out[self] = self._work(module)
        value: T = module._worked_out[self]
        return value


class ProjectModule:
    """A file, or a folder without `__init__.py`. It is parsed when its content is first asked for."""

    def __init__(self, project: Project, path: Path, is_folder: bool) -> None:
        self.project, self.path, self.is_folder = project, path, is_folder
        self.folder = path if is_folder else path.parent
        self.is_package = is_folder or path.name == INIT
        self._all_of_it: Question = (ALL_OF_IT, str(path), "")
        self._worked_out: dict[object, Any] = {}
        self._classes: dict[ir.ClassDef, tuple[Bindings, dict[str, ir.FunctionDef]]] = {}
        #: Kept for `summaries.py`.
        self.inert: dict[ir.FunctionDef, bool] = {}
        #: Kept for `method_order.py`.
        self.effects: dict[ir.FunctionDef, list[ir.Summary]] = {}
        self._mentioning: dict[frozenset[str], frozenset[ir.FunctionDef]] = {}
        self._using: dict[tuple[frozenset[str], frozenset[str]], frozenset[ir.FunctionDef]] = {}

    def use_all_of_it(self) -> None:
        self.project.disk.asked.add(self._all_of_it)

    def _use(self, names: str) -> None:
        self.project.disk.asked.add((NAMES, str(self.path), names))

    @_from_all_of_it
    def content(self) -> str | bytes | Unreadable:
        return self._content

    @_from_all_of_it
    def source(self) -> Source:
        return self._source

    @_from_all_of_it
    def bindings(self) -> Bindings:
        """To look up one name, use `binding`."""
        return self._bindings

    @_from_all_of_it
    def imports(self) -> list[ir.Import]:
        """Those of its top level."""
        return self._imports

    @property
    def is_parsed(self) -> bool:
        return "_source" in vars(self)

    @cached_property
    def _content(self) -> str | bytes | Unreadable:
        given = "" if self.path == self.folder else self.project.contents.get(self.path)
        return self.project.disk.read(self.path) if given is None else given

    @cached_property
    def _source(self) -> Source:
        source = self.project.parse(self.path, self._content)
        self.project.held_nodes += source.module.summary.size
        if self.path != self.project.checked:
            source.drop_tree()
        return source

    def added_folders(self) -> list[Path]:
        """What it adds to `sys.path`. A file that cannot add any is not parsed for this."""
        if isinstance(self._content, bytes) and not _SYS_PATH.search(self._content):
            return []
        return added_folders(top_level(self.source.module.body), self.path)

    @cached_property
    def _bindings(self) -> Bindings:
        return bindings(self._source.module.body)

    @cached_property
    def _imports(self) -> list[ir.Import]:
        return [statement for statement in top_level(self._source.module.body) if isinstance(statement, ir.Import)]

    def binding(self, name: str) -> list[ir.Stmt]:
        """The statements that bind a global, if any do."""
        self._use(name)
        return self._bindings.get(name, [])

    def bound_among(self, names: Set[str]) -> set[str]:
        self._use(" ".join(names))
        return self._bindings.keys() & names

    def is_rebound(self, name: str) -> bool:
        """Whether a function declares it `global`."""
        self._use(name)
        return name in self._source.module.rebound_globals

    def is_unconditional(self, statement: ir.Stmt) -> bool:
        """Whether one of its statements lies in no other."""
        return statement in self._source.module.body

    @_from_all_of_it
    def registries(self) -> frozenset[str]:
        """The globals that its own decorators may fill: those that they name, or that their functions store in."""
        definitions = (s for s in top_level(self.source.module.body) if isinstance(s, ir.FunctionDef | ir.ClassDef))
        named = {node.name for each in definitions for node in walk(each.decorators) if isinstance(node, ir.Name)}
        functions = [s for name in named for s in self.bindings.get(name, ()) if isinstance(s, ir.FunctionDef)]
        inner = (
            f for f in self.source.module.functions if any(g.id - g.summary.size <= f.id <= g.id for g in functions)
        )
        targets = (t for f in inner for s in top_level(f.body) if isinstance(s, ir.Assign) for t in s.targets)
        filled = {t.value.name for t in targets if isinstance(t, ir.Subscript) and isinstance(t.value, ir.Name)}
        return frozenset(named | filled)

    @_from_all_of_it
    def changed_globals(self) -> frozenset[str]:
        """The globals that running its top level may leave other than the one statement that binds them makes them."""
        tree, changed = self.source.module, set[str]()
        for statement in top_level(tree.body):
            if isinstance(statement, (ir.AugAssign, ir.Delete)):
                changed.update(names_in(statement.target))
            elif isinstance(statement, ir.Assign):
                for target in statement.targets:
                    is_bound_once = isinstance(target, ir.Name) and len(self.bindings[target.name]) == 1
                    changed.update(() if is_bound_once else names_in(target))
        return tree.rebound_globals | changed

    def members_among(self, names: set[str]) -> set[str]:
        """Those that it binds, or that its submodules have."""
        submodules = self.project.disk.modules(self.folder) if self.is_package else ()
        return self.bound_among(names) | names.intersection(submodules)

    def exports(self, name: str, is_builtin: bool) -> bool:
        """Star imports may reach a whole package, so the text is asked before the file is parsed."""
        if isinstance(self.content, bytes) and name.isascii():
            word = name.encode()
            if word not in self.content or (is_builtin and word not in self._plainly_bound):
                return False
        return name in self.bindings

    @_from_all_of_it
    def _plainly_bound(self) -> frozenset[bytes]:
        """Every file mentions builtins, so one counts as replaced only by a statement at the margin."""
        statements = _AT_THE_MARGIN.findall(self.content) if isinstance(self.content, bytes) else ()
        return frozenset(re.findall(rb"\w+", b" ".join(statements)))

    @property
    def star_imports(self) -> list[ir.Stmt]:
        return self.bindings.get("*", []) if self._may_have_star_imports else []

    @cached_property
    def _may_have_star_imports(self) -> bool:
        return not isinstance(self._content, bytes) or _STAR_IMPORT.search(self._content) is not None

    def class_members(self, node: ir.ClassDef) -> tuple[Bindings, dict[str, ir.FunctionDef]]:
        if node not in self._classes:
            bound = bindings(node.body)
            self._classes[node] = (bound, definitions(bound))
        return self._classes[node]

    @_from_all_of_it
    def is_test(self) -> bool:
        """Its name is not enough, since research code calls its evaluation script `test.py`."""
        stem, tree = self.path.stem, self.source.module
        is_named_so = stem.startswith("test_") or stem.endswith(("_test", "_tests")) or stem in ("tests", "conftest")
        if self.project.is_among_tests(self.folder):
            return True
        if not is_named_so:
            return False
        imported = {statement.module.partition(".")[0] for statement in self.imports}
        called = tree.summary.names.union(*(function.summary.names for function in tree.functions))
        tests = [function for function in tree.functions if function.name.startswith("test")]
        is_collected = any(f.name not in called and any(type(n) is ir.Assert for n in walk(f.body)) for f in tests)
        return is_collected or not imported.isdisjoint({"pytest", "unittest", "absl"})

    def mentions(self, names: frozenset[str]) -> bool:
        return bool(self.functions_mentioning(names) or names & self.source.module.summary.names)

    def functions_mentioning(self, names: frozenset[str]) -> frozenset[ir.FunctionDef]:
        """The functions that mention one of the names, something imported by it, or such a function of this module."""
        self.use_all_of_it()
        return self._functions_mentioning(names)

    def is_mentioning(self, function: ir.Stmt, names: frozenset[str]) -> bool:
        """Whether it is among `functions_mentioning`."""
        return function in self._functions_mentioning(names)

    def _functions_mentioning(self, names: frozenset[str]) -> frozenset[ir.FunctionDef]:
        if names not in self._mentioning:
            self._mentioning[names] = self._functions_reaching(names, lambda _, __: True)
        return self._mentioning[names]

    def is_using(self, function: ir.FunctionDef, names: frozenset[str], telling: frozenset[str]) -> bool:
        """As `is_mentioning`, but a mere variable is no use of its name, unless that is `telling`."""
        if (names, telling) not in self._using:
            variables = cache(mere_variables)
            found = self._functions_reaching(names, lambda user, name: name in telling or name not in variables(user))
            self._using[names, telling] = found
        return function in self._using[names, telling]

    def _functions_reaching(
        self, names: frozenset[str], counts: Callable[[ir.FunctionDef, str], bool]
    ) -> frozenset[ir.FunctionDef]:
        pending = [s.alias for s in self._imports if s.member in names or s.module.partition(".")[0] in names]
        pending += names & self._users.keys()
        seen, found = {*pending}, set()
        while pending:
            for function, called_as in self._users.get(name := pending.pop(), ()):
                if function not in found and counts(function, name):
                    found.add(function)
                    if called_as not in seen:
                        seen.add(called_as)
                        pending.append(called_as)
        return frozenset(found)

    def imported_functions_mentioning(self, names: frozenset[str]) -> frozenset[str]:
        """The names by which it imports such functions. It asks the disk, so the answer is not kept."""
        found = set()
        for statement in self.imports:
            if statement.member and statement.alias in self._users:
                origin = self.project.resolve(self, statement.module, statement.level)
                if origin is not None and origin._has_function_mentioning(statement.member, names):
                    found.add(statement.alias)
        return frozenset(found)

    def _has_function_mentioning(self, name: str, words: frozenset[str]) -> bool:
        """A file that has none of the words is not parsed for this."""
        self._use(name)
        if isinstance(self._content, bytes) and not any(word.encode() in self._normal_content for word in words):
            return False
        return any(function.name == name for function in self._functions_mentioning(words))

    @cached_property
    def _normal_content(self) -> bytes:
        """With each name spelled as Python reads it."""
        content = self._content if isinstance(self._content, bytes) else b""
        return content if content.isascii() else unicodedata.normalize("NFKC", content.decode(errors="ignore")).encode()

    @cached_property
    def _users(self) -> dict[str, list[tuple[ir.FunctionDef, str]]]:
        """For each name, the functions that mention it, each with the name that it is called by."""
        tree = self._source.module
        classes = {method: s.name for s in tree.body if isinstance(s, ir.ClassDef) for method in s.body}
        users: dict[str, list[tuple[ir.FunctionDef, str]]] = {}
        for function in tree.functions:
            entry = (function, classes.get(function, "") if function.name == "__init__" else function.name)
            for name in function.summary.names:
                users.setdefault(name, []).append(entry)
        return users


class Project:
    def __init__(
        self,
        roots: Sequence[Path] = (),
        contents: Mapping[Path, str | bytes] | None = None,
        torch: Target | None = None,
        parse: Parse = Source,
    ) -> None:
        """`roots` are further folders that imports may start from. `contents` stands in for what is on the disk."""
        self.disk = Disk()
        self.contents = contents or {}
        self.torch = torch or Target()
        self.parse = parse
        #: The size of all that has been parsed.
        self.held_nodes = 0
        #: The file that is being checked. It is the likeliest to need positions, so it keeps its concrete tree.
        self.checked: Path | None = None
        self._roots = roots
        self._modules: dict[Path, ProjectModule] = {}
        # With each answer go the questions to the disk that it took, which every later user depends on too.
        self._kept: _Answers = {}
        self._remembered: _Answers = {}

    def module(self, path: Path, is_folder: bool = False) -> ProjectModule:
        """The module at an absolute path."""
        if path not in self._modules:
            self._modules[path] = ProjectModule(self, path, is_folder)
        self.disk.may_read(path)
        return self._modules[path]

    def begin(self, path: Path) -> ProjectModule:
        """The module that is checked next."""
        previous = self._modules.get(self.checked) if self.checked else None
        if previous is not None and previous.is_parsed:
            previous._source.drop_tree()
        self.checked = path
        self._remembered.clear()
        return self.module(path)

    def remembered(self, key: Hashable, work: Callable[[], T]) -> T:
        """The result of `work`, which is kept until the next file is checked."""
        return self._answer(self._remembered, key, work)

    def kept(self, key: Hashable, work: Callable[[], T]) -> T:
        """The result of `work`, which is small enough to be kept for all files."""
        return self._answer(self._kept, key, work)

    def _answer(self, answers: _Answers, key: Hashable, work: Callable[[], T]) -> T:
        if key not in answers:
            with self.disk.recording(counts=False) as asked:
                answers[key] = (work(), asked)
        result, asked = answers[key]
        self.disk.asked |= asked
        return cast(T, result)

    def resolve(self, importer: ProjectModule, dotted: str, level: int) -> ProjectModule | None:
        key = ("import", importer, dotted, level)
        return self.kept(key, lambda: self._search(importer, dotted.split(".") if dotted else [], level))

    def is_among_tests(self, folder: Path) -> bool:
        """Whether it is a folder `tests`, or lies in one within the repository."""
        return self.kept(("among tests", folder), lambda: self._is_among_tests(folder))

    def _is_among_tests(self, folder: Path) -> bool:
        folders = self.ancestors(folder)
        is_in_a_repository = bool(folders) and any(self.disk.has(folders[-1], marker) for marker in PROJECT_MARKERS)
        return any(each.name == "tests" for each in (folders[:-1] if is_in_a_repository else folders[:1]))

    def ancestors(self, start: Path) -> list[Path]:
        """A folder and those above it, up to the repository's top."""
        ancestors = []
        for folder in [start, *start.parents][:-1]:
            ancestors.append(folder)
            if any(self.disk.has(folder, marker) for marker in PROJECT_MARKERS):
                break
        return ancestors

    def submodule(self, package: ProjectModule, name: str) -> ProjectModule | None:
        if not package.is_package:
            return None
        return self.kept(("submodule", package, name), lambda: self._find(package.folder, [name]))

    def _search(self, importer: ProjectModule, parts: list[str], level: int) -> ProjectModule | None:
        if level:
            folders = [importer.folder, *importer.folder.parents]
            return self._find(folders[level - 1], parts) if level <= len(folders) else None
        folders = self.kept(("search path", importer), lambda: self._folders_to_search(importer))
        found = (self._find(folder, parts) for folder in folders)
        # A package may name itself in full. A `logging.py` or an inner `logging/` that says so means another.
        names_itself = importer.is_package and (len(parts) > 1 or not self.disk.has(importer.folder.parent, INIT))
        candidates = [module for module in found if module and (module.path != importer.path or names_itself)]
        # As in Python, a folder without `__init__.py` counts only if nothing else has the name.
        return min(candidates, key=lambda module: module.is_folder, default=None)

    def _find(self, folder: Path, parts: list[str]) -> ProjectModule | None:
        has = self.disk.has
        for position, part in enumerate(parts, 1):
            is_there = has(folder, part)
            if position == len(parts) and has(folder, f"{part}.py") and not (is_there and has(folder / part, INIT)):
                return self._import(folder / f"{part}.py")
            if not is_there:
                return None
            folder /= part
        if has(folder, INIT):
            return self._import(folder / INIT)
        return self.module(folder, is_folder=True) if self.disk.is_filled(folder) else None

    def _import(self, path: Path) -> ProjectModule | None:
        return self.module(path) if path in self.contents or self.disk.is_file(path) else None

    def _folders_to_search(self, importer: ProjectModule) -> list[Path]:
        has, ancestors = self.disk.has, self.ancestors(importer.folder)
        plain = [folder for folder in ancestors if not has(folder, INIT)][:MAX_ANCESTORS]
        # Research code puts `__init__.py` beside its scripts too, so packages are tried last.
        packages = [folder for folder in ancestors if has(folder, INIT)]
        layouts = [folder / "src" for folder in plain if has(folder, "src")]
        return [*plain[:1], *importer.added_folders(), *self._roots, *plain[1:], *layouts, *packages]
