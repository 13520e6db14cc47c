"""What each part of the Python package may import, and what becomes of an integration that cannot attach."""

import ast
import re
import shutil
import sys

import pytest

from harness import REPOSITORY, environment, wait_until

PACKAGE = REPOSITORY / "python" / "gofetch"

# part: the other parts and modules that it may import
HOOKS = {
    "_boot": [],
    "_runtime": ["_integrations.PATCHES"],
    "_scout": ["_runtime", "_lookahead.batch_hash", "_lookahead.forecast", "_lookahead.process", "_lookahead.protocol"],
    "_lookahead": ["_runtime", "_scout.iterable", "_scout.lists", "_scout.map_style", "_scout.worker"],
    "_sample_cache": ["_runtime", "_lookahead.process", "_integrations.values", "_integrations.torch.rng"],
    "_metrics": ["_runtime", "_sample_cache.store"],
    "_api": ["_runtime"],
    "_shuffle": ["_integrations.torch.workers"],
    "__init__": ["_api", "_metrics.summary", "_shuffle"],
}
OTHERS = {
    "_integrations": ["_runtime", "_lookahead", "_metrics", "_sample_cache", "device"],
    "device": ["_runtime", "_integrations.torch", "_sample_cache.serialize"],
    "embedding": ["_runtime.program"],
    "training": [],
    "_bench": [],
}
LIBRARY = re.compile(r"(torch|torchvision|numpy|PIL|cv2)(\.\w+)*")


def modules(*parts):
    for path in sorted(PACKAGE.rglob("*.py")):
        name = path.relative_to(PACKAGE).with_suffix("").parts
        if not parts or name[0] in parts:
            yield name, ast.parse(path.read_text())


def imports(name, tree):
    """All that a module imports. What is GoFetch's own begins with a dot."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ["", *name[: -node.level]] if node.level else []
            yield from (".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names)


def test_each_part_imports_only_what_it_may():
    for name, tree in modules():
        allowed = tuple(f".{other}." for other in (name[0], *{**HOOKS, **OTHERS}[name[0]]))
        assert [own for own in imports(name, tree) if own[0] == "." and not f"{own}.".startswith(allowed)] == [], name


def test_the_hooks_import_only_the_standard_library():
    """They must not load a library that the job has not, nor `gofetch`, which may be another version."""
    for name, tree in modules(*HOOKS, "_integrations"):
        roots = {imported.partition(".")[0] for imported in imports(name, tree)}
        assert roots - sys.stdlib_module_names <= {"", "sitecustomize"}, name


def test_only_an_integration_names_its_library():
    for name, tree in modules(*HOOKS):
        texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and type(node.value) is str)
        assert list(filter(LIBRARY.fullmatch, texts)) == [], name


def test_a_python_that_imports_no_integrated_library_loads_next_to_nothing(work):
    command = [sys.executable, "-c", "import sys; print(*sys.modules)"]
    added = set(work.run(command).stdout.split()) - set(work.plain(command).stdout.split())
    own = {"_gofetch", "_gofetch._integrations", "_gofetch._runtime", "_gofetch._runtime.startup"}
    assert own <= added <= own | {"sitecustomize", "__future__"}


def test_an_integration_that_cannot_attach_is_logged(work):
    (work.path / "cv2.py").write_text("")
    log, command = work.path / "log", work.script("import cv2\nprint('ready', flush=True)\ninput()", torch=False)
    with work.start(command, env=environment(GOFETCH_LOG=str(log))) as job:
        job.expect("ready")
        wait_until(lambda: "the hooks for cv2 could not be attached: AttributeError" in log.read_text())
        job.resume()
        assert job.finish().job_stderr == ""


@pytest.mark.parametrize("missing", ["startup", "native"])
def test_hooks_that_cannot_be_loaded_are_logged(work, missing):
    shutil.copytree(PACKAGE, work.path / "copy", ignore=shutil.ignore_patterns(f"{missing}.*", "*.so"))
    (work.path / "cv2.py").write_text("")
    env = {"PYTHONPATH": str(work.path / "copy" / "_boot"), "GOFETCH_BOARD": "any", "GOFETCH_LOG": "log"}
    assert work.plain([sys.executable, "-c", "import cv2"], env=env).stderr == ""
    assert re.search(rf"level=WARN .*hooks .*could not be .*{missing}", (work.path / "log").read_text())
