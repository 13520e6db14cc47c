"""The manual's pages, and the examples in them."""

import re
from dataclasses import dataclass
from functools import cache

from harness import GOFETCH, REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "docker/README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]

# What differs from run to run in a line of output, and the pattern that then stands for it.
_NUMBER = r"\d+(?:[,.]\d+)*"
_VARYING = {
    "omission": (r" ?\.\.\. ?", r".*"),
    "path": (r"(?<![\w/])/[^\s,;:\"]+", r"/\S+"),
    "size": (rf"{_NUMBER} [kMGT]?B\b", rf"{_NUMBER} [kMGT]?B"),
    "time": (rf"{_NUMBER} (?:[mµ]?s|min)\b", rf"{_NUMBER} (?:[mµ]?s|min)"),
    "number": (_NUMBER, _NUMBER),
    "age": (r"(?<=  )now(?=  )", r"(?:now|.* ago)"),
    "space": (r"\s+", r"\s+"),
}
_PARTS = re.compile("|".join(f"(?P<{name}>{shown})" for name, (shown, _) in _VARYING.items()) + "|.")
# Whether a few opens came too early is a matter of timing.
_STRAGGLERS = re.compile(r" \([^()]* (?:waited for it|went to the source)[^()]*\)")
# Which diagnosis a job gets depends on the machine. One of its kind must be printed, and the shown one must exist.
_DIAGNOSIS = re.compile(r"(gofetch: (?:bound by|next step:)) (?:\w+: )?(.*)")


@cache
def _program():
    hooks = (REPOSITORY / "python").rglob("*.py")
    return b"".join(path.read_bytes() for path in [GOFETCH, *hooks])


def can_be_said(message):
    """Whether the program holds all the words of a message, apart from its figures."""
    phrases = re.split(r"^bound by |\d[\d,.]*(?:%| (?:[mµ]?s|[kMGT]?B|cores?)\b)?|[,;:] |\.\.\.", message)
    return all(phrase.strip().encode() in _program() for phrase in phrases)


@dataclass
class Step:
    """A command after a prompt, with the lines of output that the page shows below it."""

    command: str
    shown: list[str]

    def first_missing(self, output):
        """The first shown line that the real output lacks, with figures and paths left open; or None."""
        lines = iter(_STRAGGLERS.sub("", output).splitlines())
        for shown in filter(lambda line: line.strip(" ."), self.shown):
            if diagnosis := _DIAGNOSIS.fullmatch(shown):
                if not can_be_said(diagnosis[2]) or not any(line.startswith(diagnosis[1]) for line in lines):
                    return shown
                continue
            steady = _STRAGGLERS.sub("", shown.strip())
            shape = _PARTS.sub(lambda m: _VARYING[m.lastgroup][1] if m.lastgroup else re.escape(m[0]), steady)
            if not any(re.fullmatch(shape, line.strip()) for line in lines):
                return shown
        return None


def name_of(page):
    return str(page.relative_to(REPOSITORY))


def relocated(text, work):
    """Moves the places that examples name, such as /mnt/nfs, into a test's folder."""
    return re.sub(r"(?<=[ '\",])/(mnt|run|cache|nvme|scratch|lustre|local|opt)\b", rf"{work.path}/\1", text)


def typed(text):
    """The lines of code blocks that start with the program's name."""
    lines = re.findall(r"^(?: {2,}|\$ (?:time |srun )?)(gofetch .*)", text.replace("\\\n", " "), re.MULTILINE)
    return [line for line in lines if "─" not in line]


def shell_lines(page):
    """Every line of a page's indented blocks that runs the program, also at the end of a pipe or after a prompt."""
    lines = re.findall(r"^ {4}(?:\$ )?((?:.* \| )?gofetch .*)", page.read_text(), re.MULTILINE)
    return [line for line in lines if "─" not in line]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def files(page):
    """The blocks that a page gives a file's name, by that name."""
    return dict(re.findall(r'^```\w+ title="([^"]+)"\n(.*?)^```', page.read_text(), re.MULTILINE | re.DOTALL))


def transcript(page):
    """The steps of all of a page's `console` blocks."""
    text = "".join(blocks(page, "console")).replace("\\\n", "")
    steps = [step.splitlines() for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
    return [Step(command, shown) for command, *shown in steps]
