"""Which parts may import which. Imports inside functions count, and so do those by `import_module`."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def imported(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
            yield from (".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Call) and "import_module" in ast.unparse(node):
            yield from (item.value for item in node.args if isinstance(item, ast.Constant))


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("kgrrg_sdk", ["kgrrg", "trainer", "export", "torch", "torchvision", "timm", "transformers", "onnx"]),
        ("trainer", ["kgrrg.export", "kgrrg.cli"]),
    ],
)
def test_data_moves_one_way(folder, forbidden):
    paths = list((ROOT / folder).rglob("*.py"))
    found = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in paths
        for name in imported(path.read_text("utf-8"), ".".join(path.relative_to(ROOT).parent.parts))
        if f"{name}.".startswith(tuple(f"{prefix}." for prefix in forbidden))
    ]
    assert paths
    assert found == []


# A part of the SDK may import only from those before it.
LAYERS = [
    *(
        "version",
        "arrays",
        "notice",
        "errors",
        "geometry",
        "schema",
        "settings",
        "template",
        "assessment",
        "report",
    ),
    *(
        "given",
        "bundle",
        "text",
        "runtime",
        "imaging",
        "studies",
        "knowledge",
        "perception",
        "writing",
        "formats",
    ),
    *("pipeline", "reporter", "console", "services", "freezing"),
]


def test_imports_within_the_sdk_point_one_way():
    found = []
    for path in set((ROOT / "kgrrg_sdk").rglob("*.py")) - {ROOT / "kgrrg_sdk" / "__init__.py"}:
        parts = path.relative_to(ROOT).with_suffix("").parts
        names = (name.split(".") for name in imported(path.read_text("utf-8"), ".".join(parts[:-1])))
        targets = {name[1] for name in names if name[0] == "kgrrg_sdk"}
        found += [
            f"{path.name} imports {part}" for part in targets if LAYERS.index(part) > LAYERS.index(parts[1])
        ]
    assert found == []


def test_each_form_of_import_is_seen():
    source = "import a.b\ndef f():\n from c import d\n from ..e import g\n importlib.import_module('h')"
    assert sorted(imported(source, "top.inner")) == ["a.b", "c.d", "h", "top.e.g"]
