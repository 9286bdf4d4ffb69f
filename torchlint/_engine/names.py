"""Variables, globals and imports.

A script's top level runs as a root, with real variables. Everywhere else a global is worked out from
the statement that binds it, when it is first used, so that importing a module runs none of the rest.
"""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING

from torchlint._engine.events import Frame
from torchlint._engine.guards import ALWAYS, fresh
from torchlint._engine.reach import held_by
from torchlint._engine.values import Choice, Const, Dict, External, Function, Namespace, Scope, Seq, Value
from torchlint._project.modules import ProjectModule
from torchlint._syntax import ir

if TYPE_CHECKING:
    from torchlint._engine.machine import Machine

BUILTIN_NAMES = frozenset(dir(builtins))


class Names:
    def __init__(self, machine: Machine) -> None:
        self.m = machine
        self._globals: dict[ProjectModule, Scope] = {}
        self._externals: dict[str, External] = {}
        self._searching: set[tuple[ProjectModule, str]] = set()

    def load(self, node: ir.Name) -> Value:
        m, name = self.m, node.name
        scope = m.frame.scope
        while scope is not None:
            value = scope.variables.get(name)
            if value is not None:
                return m.narrow(value) if type(value) is Choice else value
            scope = scope.parent
        return self.global_value(m.frame.module, name, node)

    def bind(self, name: str, value: Value, node: ir.Node) -> None:
        m = self.m
        frame, scope = m.frame, m.frame.scope
        summary = frame.function.node.summary if frame.function is not None else None
        outlasts_the_call = summary is None or summary.nests_function
        if scope is None or (summary is not None and name in summary.outer_names):
            scope, outlasts_the_call = self._outer_scope(name, node), True
        old = scope.variables.get(name)
        if old is not None:
            value = m.overlay(old, value, scope.birth, node)
        if outlasts_the_call:
            m.put(scope.variables, name, value)
        else:  # so there is nothing to undo
            scope.variables[name] = value

    def _outer_scope(self, name: str, node: ir.Node) -> Scope:
        frame = self.m.frame
        scope = frame.scope.parent if frame.scope else None
        while scope is not None:
            if name in scope.variables:
                return scope
            scope = scope.parent
        self.global_value(frame.module, name, node)
        return self._scope_of(frame.module)

    def _scope_of(self, module: ProjectModule) -> Scope:
        if module not in self._globals:
            self._globals[module] = Scope(ALWAYS)
        return self._globals[module]

    def external(self, name: str) -> External:
        found = self._externals.get(name)
        if found is None:
            canonical = self.m.library.canonical(name)
            found = self._externals[name] = self._externals.setdefault(canonical, External(canonical))
        return found

    def global_value(self, module: ProjectModule, name: str, node: ir.Node) -> Value:
        variables = (self._globals.get(module) or self._scope_of(module)).variables
        value = variables.get(name)
        if value is None:
            value = variables[name] = self._defined(module, name) or self._undefined(module, name, node)
        return self.m.narrow(value) if type(value) is Choice else value

    def member(self, module: ProjectModule, name: str, node: ir.Node) -> Value:
        """`module.name`, or `from module import name`."""
        if not module.binding(name) or (module, name) in self._searching:
            submodule = self.m.project.submodule(module, name)
            if submodule is not None:
                return Namespace(submodule)
        return self.global_value(module, name, node)

    def _defined(self, module: ProjectModule, name: str) -> Value | None:
        if (module, name) in self._searching:
            return None
        self._searching.add((module, name))
        try:
            if statements := module.binding(name):
                return self._from_statements(module, name, statements)
            starred = self._exporter(module, name) if module.star_imports else None
            return None if starred is None else self.global_value(starred, name, starred.bindings[name][0])
        finally:
            self._searching.discard((module, name))

    def _exporter(self, module: ProjectModule, name: str) -> ProjectModule | None:
        """The module from which a star import brings a name. Thousands may have to be asked."""

        def search() -> ProjectModule | None:
            is_builtin = name in BUILTIN_NAMES or name.startswith("__")
            return next((each for each in self.star_imports(module)[0] if each.exports(name, is_builtin)), None)

        return self.m.project.kept(("exporter", module, name), search)

    def _undefined(self, module: ProjectModule, name: str, node: ir.Node) -> Value:
        if name == "__name__":
            return Const("__main__")
        if name in BUILTIN_NAMES:
            return self.external(f"builtins.{name}")
        unread = self.star_imports(module)[1]
        if unread:
            return self.external(self.m.library.star_import(unread, name))
        with self.m.aside(self.m.frame):
            return self.m.unknown(node)

    def star_imports(self, module: ProjectModule) -> tuple[list[ProjectModule], list[str]]:
        """The project's modules, and the names of others, that star imports reach. The last import comes first."""
        if not module.star_imports:
            return [], []
        return self.m.project.kept(("star imports", module), lambda: self._follow_stars(module))

    def _follow_stars(self, module: ProjectModule) -> tuple[list[ProjectModule], list[str]]:
        reached: dict[ProjectModule, None] = {}
        unread: list[str] = []

        def follow(importer: ProjectModule) -> None:
            for statement in reversed(importer.star_imports):
                starred = self.imported(statement, importer) if isinstance(statement, ir.Import) else None
                if isinstance(starred, External):
                    unread.append(starred.name)
                elif isinstance(starred, Namespace) and starred.module not in reached:
                    reached[starred.module] = None
                    follow(starred.module)

        follow(module)
        return [*reached], unread

    def _from_statements(self, module: ProjectModule, name: str, statements: list[ir.Stmt]) -> Value:
        m = self.m
        imports = [s for s in statements if isinstance(s, ir.Import)]
        definitions = [s for s in statements if isinstance(s, (ir.FunctionDef, ir.ClassDef))]
        # After `try: import x`, whatever else binds the name is a fallback.
        if imports and not (definitions and module.is_unconditional(definitions[-1])):
            return self.imported(imports[0], module)
        if definitions and isinstance(last := definitions[-1], ir.FunctionDef) and not last.decorators:
            return Function(last, module, None)
        with m.aside(Frame(module, None, hands_out_allowances=True)):
            if definitions:
                return m.statements.definition(definitions[-1])
            if module.is_rebound(name):
                return m.unknown(statements[0])
            return self._one_of_several_aliases(module, statements) or self.assigned(name, statements)

    def _one_of_several_aliases(self, module: ProjectModule, statements: list[ir.Stmt]) -> Value | None:
        """The choice that the arms of an `if` or a `try` make among a library's names, to suit its version."""
        aliases = [s.value for s in statements if isinstance(s, ir.Assign) and isinstance(s.targets[0], ir.Name)]
        if len(statements) < 2 or len(aliases) < len(statements) or module.is_unconditional(statements[-1]):
            return None
        if not all(isinstance(alias, ir.Name | ir.Attribute) for alias in aliases):
            return None
        *others, value = values = [self.m.expressions.evaluate(alias) for alias in aliases]
        if not all(isinstance(each, External) for each in values):
            return None
        for other in others:
            is_taken = fresh("arm")
            value = self.m.merge([(is_taken, other), (~is_taken, value)], statements[0])
        return value

    def assigned(self, name: str, statements: list[ir.Stmt]) -> Value:
        """The value that a module's or a class's own assignments leave in a name, as far as is sure."""
        m = self.m
        match statements:
            case [ir.Assign(targets=(ir.Name(),), value=expression)]:
                value = m.expressions.evaluate(expression)
            case [ir.Assign(targets=(ir.Display(elements=targets),), value=ir.Display(elements=values))]:
                pairs = zip(targets, values, strict=False)
                found = next((v for t, v in pairs if isinstance(t, ir.Name) and t.name == name), None)
                value = m.unknown(statements[0]) if found is None else m.expressions.evaluate(found)
            case _:
                return m.unknown(statements[0])
        if isinstance(value, Seq) and not value.items:
            value.open = True  # an empty one is there to be filled by other code
        self.open_registries(name, value)
        return value

    def open_registries(self, name: str, value: Value) -> None:
        """Other code fills a global's empty dicts, and any that its module decorates with."""
        for held in held_by([value]):
            if isinstance(held, Dict) and (not held.entries or name in self.m.frame.module.registries):
                held.open = True

    def imported(self, node: ir.Import, importer: ProjectModule) -> Value:
        m = self.m
        package = node.module.partition(".")[0]
        modelled = not node.level and (package in m.library.packages or package in m.builtins.packages)
        module = None if modelled else m.project.resolve(importer, node.module, node.level)
        if module is None:
            dotted = package if node.member == "" else ".".join(filter(None, (node.module, node.member)))
            return self.external("." * node.level + dotted)
        if node.member == "":
            return Namespace(m.project.resolve(importer, package, 0) or module)
        if node.member is None:
            return Namespace(module)
        if module.is_folder and m.project.submodule(module, node.member) is None:
            return self.external(f"{node.module}.{node.member}")
        return self.member(module, node.member, node)
