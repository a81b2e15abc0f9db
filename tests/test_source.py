"""Rules for the source as a whole, which the linters cannot state."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for folder in ("study", "analysis")
    for path in (ROOT / folder).rglob("*.py")
}


def test_no_two_public_classes_share_a_name():
    homes = defaultdict(list)
    for module, text in MODULES.items():
        for node in ast.parse(text).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_only_the_api_the_commands_and_users_addresses_are_imported_by_name():
    importing = [module for module, text in MODULES.items() if "import_module" in text]
    assert {module for module in importing if not module.startswith("study/design/")} == {
        "study/__init__.py",
        "study/cli/__init__.py",
    }
