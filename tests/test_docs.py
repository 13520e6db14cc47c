"""The manual against the program."""

import re
import shlex
import subprocess
from functools import cache

import pytest

from harness import GOFETCH, REPOSITORY, environment
from manual import PAGES, Step, can_be_said, name_of, typed


@cache
def help_of(*words):
    return subprocess.run([GOFETCH, *words, "--help"], capture_output=True, text=True, check=True).stdout


def subcommands(*words):
    listed = re.search(r"Available Commands:\n((?:  .*\n)+)", help_of(*words))
    return [line.split()[0] for line in listed[1].splitlines()] if listed else []


def commands(*words):
    for name in subcommands(*words):
        if name not in ("help", "completion"):
            yield (*words, name)
            yield from commands(*words, name)


def test_every_command_has_examples_and_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    for words in commands():
        assert subcommands(*words) or "Examples:" in help_of(*words), words
        assert " ".join(words) in manual, words


def test_every_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    flags = re.findall(r"^ +(?:-\w, )?(--[\w-]+)", help_of("run"), re.MULTILINE)
    assert [flag for flag in flags if flag not in manual] == []


def test_the_commands_and_flags_that_are_shown_exist():
    shown = [line for page in PAGES for line in typed(page.read_text())]
    shown += [line for words in commands() for line in typed(help_of(*words).partition("Examples:")[2])]
    assert len(shown) > 60
    for line in shown:
        words, command = shlex.split(re.split(r" -- | \| | && ", line)[0], comments=True)[1:], ()
        while words and words[0] in subcommands(*command):
            command += (words.pop(0),)
        assert command or words[0].startswith("--"), line
        for flag in (word.split("=")[0] for word in words if word.startswith("--")):
            assert re.search(rf"{flag}[\s[]", help_of(*command)), line


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], target


def test_the_index_leads_to_every_page():
    index = REPOSITORY / "docs/README.md"
    linked = {(index.parent / path).resolve() for path in re.findall(r"\]\(([^)#]+)", index.read_text())}
    assert [name_of(page) for page in PAGES if page not in {*linked, index, REPOSITORY / "README.md"}] == []


def test_the_pages_that_the_code_names_exist():
    folders = ["benchmarks", "cmd", "docker", "examples", "internal", "preload", "python", "tools"]
    found = subprocess.run(
        ["grep", "-rIohE", r"\bdocs/[a-z0-9/-]+\.md", *folders], cwd=REPOSITORY, capture_output=True, text=True
    )
    named = set(found.stdout.split())
    assert named and [name for name in named if not (REPOSITORY / name).exists()] == []


def test_every_key_of_the_config_file_is_in_the_manual_beside_its_flag():
    source = "".join(path.read_text() for path in (REPOSITORY / "internal/config").glob("*.go"))
    settings = re.findall(r'^\t\t\{"([a-z0-9-]+)", "(\w+\.[\w.]+)", ', source, re.MULTILINE)
    assert len(settings) > 35
    lines = [line for page in PAGES for line in page.read_text().splitlines()]
    for flag, key in settings:
        assert any(f"--{flag}" in line and f"`{key}`" in line for line in lines), key


def test_the_messages_that_the_troubleshooting_guide_quotes_exist():
    quoted = re.findall(r"^\| `([^`]+)`", (REPOSITORY / "docs/guides/troubleshooting.md").read_text(), re.MULTILINE)
    assert len(quoted) > 8 and [message for message in quoted if not can_be_said(message)] == []
    assert not can_be_said("the data was in 2 memories already")


def test_the_size_of_the_daemons_board_is_as_stated(work):
    stated = re.search(r"about (\d+) MB, `SOCKET.board`", (REPOSITORY / "docs/commands.md").read_text())[1]
    command = [GOFETCH, "daemon", "--json", "--socket", "daemon.sock", "--cache-dir", work.cache]
    with subprocess.Popen(command, cwd=work.path, stdout=subprocess.PIPE, env=environment()) as daemon:
        try:
            daemon.stdout.readline()
            assert (work.path / "daemon.sock.board").stat().st_size == pytest.approx(int(stated) * 1e6, rel=0.1)
        finally:
            daemon.terminate()


@pytest.mark.parametrize(
    ("output", "missing"),
    [
        ("noise\nfetched 1,234.5 kB in 80 µs to /tmp/x, all   well\ndone", None),
        ("copied 5 MB in 2 s to /cache, all well\ndone", 0),
        ("fetched 5 in 2 s to /cache, all well\ndone", 0),
        ("fetched 5 MB in 2 s to /cache, all well, or not\ndone", 0),
        ("done\nfetched 5 MB in 2 s to /cache, all well", 2),
    ],
)
def test_shown_output_is_matched_by_its_words_and_their_order(output, missing):
    shown = ["fetched 5 MB in 2 s to /cache, all well", "...", "done"]
    assert Step("", shown).first_missing(output) == (None if missing is None else shown[missing])
