"""What the user docs show, as a list of facts about each part of it.

To keep a release's, run `python surface.py FOLDER` with that release on the import path. It writes
`FOLDER/surface.json`.
"""

import dataclasses
import enum
import functools
import importlib
import inspect
import json
import re
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "support"))

import numpy as np
import typer
from fastapi.testclient import TestClient

import kgrrg_sdk
from commands import run, succeed
from dicom_files import real_chest_at_half_size, save_dicom
from kgrrg import cli
from kgrrg.trainer.config import PRESETS
from kgrrg_sdk.imaging.reading import read_image
from kgrrg_sdk.services import Node, NodeSettings, create_app
from phantoms import frontal, with_fluid, write_data_set

#: The one kind of fact that a later release may drop, and may not add.
REQUIRES = "requires "

MODULES = ("kgrrg_sdk", "kgrrg_sdk.formats", "kgrrg_sdk.services")
STORED = Path(__file__).parent / "12b2a3a"  # a small model and a spool, to make outputs with
FUNCTIONS = {"kgrrg.trainer.pipeline": "train", "kgrrg.trainer.data.formats": "load_data"}
_PROTOCOLS = ("__enter__", "__exit__", "__iter__", "__len__", "__getitem__")


def breaks(old, new):
    """What a program that was written against `old` could trip over in `new`."""
    found = [f"{subject} is gone" for subject in old if subject not in new]
    for subject in old.keys() & new.keys():
        before, now = set(old[subject]), set(new[subject])
        found += [f"{subject} no longer {fact}" for fact in before - now if not fact.startswith(REQUIRES)]
        # A limit on an option that is itself new can break nothing.
        added = {
            fact
            for fact in now - before
            if not (option := re.search(r" for (--\S+)$", fact)) or f"takes a value for {option[1]}" in before
        }
        found += [f"{subject} now {fact}" for fact in added if fact.startswith(REQUIRES)]
    return sorted(found)


def surface(stored):
    """`stored` is an unpacked `stored.tar.xz`, which is changed."""
    parts = [python_names(), commands(cli.app), outputs(stored), service(stored), environment()]
    return {subject: sorted(set(facts)) for part in parts for subject, facts in part}


@functools.cache
def docs():
    root = Path(cli.__file__).resolve().parent
    pages = [root / "README.md", *(root / "docs").glob("*.md"), *(root / "docs" / "examples").glob("*.py")]
    return "\n".join(page.read_text("utf-8") for page in pages)


def is_documented(name, after=""):
    """Whether the docs show it as code."""
    return bool(re.search(rf"(?:[`.]|import .*|= ?){name}\b{re.escape(after)}", docs()))


def python_names():
    for name in MODULES:
        module = importlib.import_module(name)
        for member in filter(is_documented, module.__all__):
            yield from described(
                f"{name}.{member}", getattr(module, member), is_documented(member, "("), is_documented
            )
    for name, member in FUNCTIONS.items():
        yield from described(f"{name}.{member}", getattr(importlib.import_module(name), member))
    yield "kgrrg.trainer.config.PRESETS", [f"has {name}" for name in PRESETS]


def described(subject, value, is_made_by_users=True, is_shown=bool):
    """A function, or a class and its members."""
    if not inspect.isclass(value):
        yield subject, list(_call_facts(value)) if inspect.isfunction(value) else []
        return
    facts = [f"is a {base.__name__}" for base in value.__mro__[1:-1]]
    if is_made_by_users and not issubclass(value, BaseException | dict):
        facts += _call_facts(value)
    names = {name for base in value.__mro__ if base.__module__.startswith("kgrrg") for name in vars(base)}
    if dataclasses.is_dataclass(value):
        names |= {field.name for field in dataclasses.fields(value)}
        facts += ["is frozen"] * value.__dataclass_params__.frozen
    yield subject, facts
    for name in sorted(names):
        if name in _PROTOCOLS or (not name.startswith("_") and is_shown(name)):
            member = getattr(value, name, None)
            yield f"{subject}.{name}", list(_call_facts(member)) if inspect.isroutine(member) else []


def commands(app):
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        facts, arguments = [], 0
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                label = f"argument {(arguments := arguments + 1)}"
                facts.append(f"takes {label}")
            else:
                label = parameter.opts[0]
                kind = "the switch" if parameter.is_flag else "a value for"
                facts += [f"takes {kind} {flag}" for flag in parameter.opts + parameter.secondary_opts]
            default = f"has {label} default to {_shown(parameter.default)}"
            facts.append(f"{REQUIRES}{label}" if parameter.required else default)
            facts += [f"takes many of {label}"] * (parameter.multiple or parameter.nargs == -1)
            facts += [f"takes {label} {_shown(choice)}" for choice in getattr(parameter.type, "choices", ())]
            for end in ("min", "max"):
                if (bound := getattr(parameter.type, end, None)) is not None:
                    facts.append(f"{REQUIRES}a {end} of {bound} for {label}")
        yield f"kgrrg {name}".strip(), facts


def _with_a_side(folder):
    """A real chest with fluid drawn on it, so that some finding has a side and a zone."""
    film = read_image(real_chest_at_half_size())
    film = with_fluid((film - film.min()) / np.ptp(film), "right")
    return save_dicom(folder / "real.dcm", film, ViewPosition="PA")


def outputs(stored):
    """The keys of each JSON output, and the attributes of what the calls return."""
    model = "--model", stored / "bundle"
    dicom = save_dicom(stored / "chest.dcm", frontal(np.random.default_rng(0), True, True))
    refused = save_dicom(stored / "ct.dcm", frontal(np.random.default_rng(0)), Modality="CT")
    data = write_data_set(stored / "data", (("train", 4), ("val", 4), ("test", 4)))
    for subject, *arguments in (
        (
            "a draft",
            "generate",
            _with_a_side(stored),
            "--style",
            "free",
            "--device",
            "cpu",
            "--format",
            "json",
        ),
        ("a refusal", "generate", refused, *model, "--device", "cpu", "--format", "json"),
        ("FHIR", "generate", dicom, *model, "--device", "cpu", "--format", "fhir"),
        ("doctor", "doctor", *model, "--format", "json"),
        ("spool", "spool", stored / "spool", "--format", "json"),
        ("evaluate", "evaluate", data, *model, "--device", "cpu", "--no-meteor", "--format", "json"),
    ):
        lines = run(*arguments).stdout.splitlines()
        yield f"the JSON of {subject}", list(keys(list(map(json.loads, lines))))
    header = succeed("graph", *model).stdout.splitlines()[0]
    yield "the table of graph", [f"has {name} at {place}" for place, name in enumerate(header.split(","))]


def service(stored):
    reporter = kgrrg_sdk.Reporter(device="cpu", style="free")  # whose sentences fill every list
    yield "a Reporter", _attributes(reporter)
    with Node(reporter, NodeSettings(spool=stored / "new-spool", port=0)) as node:
        yield "a Node", _attributes(node) + [f"counts {state}" for state in node.counts()]
        app = create_app(reporter, node=node)
        client = TestClient(app, base_url="http://127.0.0.1", client=("127.0.0.1", 50000))
        image = _with_a_side(stored).read_bytes()
        for subject, answer in {
            "health": client.get("/health"),
            "a draft": client.post("/v1/reports", files={"files": image}),
            "a refusal": client.post("/v1/reports", content=b"no image"),
            "a wrong query": client.post("/v1/reports?beam=0", content=image),
        }.items():
            yield f"the HTTP answer to {subject}", [f"is {answer.status_code}", *keys(answer.json())]
        yield "the metrics", list(_metric_facts(client.get("/metrics").text))
    yield "the service", [f"answers {method} {r.path}" for r in app.routes for method in r.methods]
    for path, methods in app.openapi()["paths"].items():
        for method, operation in methods.items():
            yield f"{method.upper()} {path}", list(_operation_facts(operation))


def environment():
    root = Path(cli.__file__).parent
    sources = [
        root / "cli.py",
        *(p for part in ("kgrrg_sdk", "trainer") for p in (root / part).rglob("*.py")),
    ]
    reading = re.compile(
        r'environ\.get\("(\w+)"|getenv\("(\w+)"|"(\w+)" (?:not )?in os\.environ|envvar="(\w+)"|"(KGRRG_\w+)"'
    )
    found = ("".join(groups) for path in sources for groups in reading.findall(path.read_text("utf-8")))
    yield "the environment", [f"has {name} read" for name in found]


def keys(value, path=""):
    """Each key's path, and the type of its value unless that is null."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"has {path}.{key}"
            yield from keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}[]" if path else "")
    elif value is not None:
        yield f"gives {path} as {({str: 'text', bool: 'true or false'}).get(type(value), 'a number')}"


def unpack(folder, target):
    with tarfile.open(folder / "stored.tar.xz") as archive:
        archive.extractall(target, filter="data")
    return target


def _call_facts(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        name = parameter.name
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"takes any {parameter.kind.description} arguments"
            continue
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"takes {name} at {place}"
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            yield f"takes {name} by name"
        if parameter.default is parameter.empty:
            yield f"{REQUIRES}{name}"
        else:
            yield f"has {name} default to {_shown(parameter.default)}"


def _shown(value):
    if dataclasses.is_dataclass(value):
        return f"a {type(value).__name__}"
    return repr(
        value.value if isinstance(value, enum.Enum) else str(value) if isinstance(value, Path) else value
    )


def _attributes(value):
    return [f"has {name}" for name in dir(value) if not name.startswith("_") and is_documented(name)]


def _operation_facts(operation):
    yield f"is called {operation['operationId']}"
    yield from (f"documents {code}" for code in operation["responses"])
    yield from (f"takes {kind}" for kind in operation.get("requestBody", {}).get("content", ()))
    for parameter in operation.get("parameters", ()):
        name, schema = f"{parameter['name']} in the {parameter['in']}", parameter["schema"]
        yield (
            f"{REQUIRES}{name}" if parameter["required"] else f"has {name} default to {schema.get('default')}"
        )
        yield from (f"takes {name} as {choice}" for choice in schema.get("enum", ()))


def _metric_facts(page):
    for name, kind in re.findall(r"^# TYPE (kgrrg_\w+) (\w+)", page, re.MULTILINE):
        yield f"have the {kind} {name}"
    for name, labels in re.findall(r"^(kgrrg_\w+)\{(.*)\}", page, re.MULTILINE):
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            yield f"label {name} with {label}" + f" {value}" * (label in ("status", "state"))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as work:
        facts = surface(unpack(STORED, Path(work)))
    (folder / "surface.json").write_text(json.dumps(facts, indent=1, sort_keys=True) + "\n")
