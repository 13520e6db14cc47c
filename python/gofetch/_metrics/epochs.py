"""Tells how many epochs are to come, from the `for ... in range(...)` statements that the job is in.

It runs none of the job's code, so a bound that is more than names, attributes, keys and sums is not understood.
"""

import ast
import dis
import functools
import inspect
import itertools
import linecache
import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .._runtime.patching import ignoring

Turns = dict[tuple[CodeType, int], int]
"""For each loop, by its function and line, the turns that are left after this one."""


class _Loop(NamedTuple):
    line: int
    variable: str
    stop: ast.expr


def turns_left() -> Turns:
    turns: Turns = {}
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        for loop in _loops_around(frame.f_code, frame.f_lineno or 0):
            with ignoring(LookupError, AttributeError):
                turns[frame.f_code, loop.line] = _turns_of(loop, frame)
        frame = frame.f_back
    return turns


def epochs_left(before: Turns, now: Turns) -> int:
    """Compares the turns at two successive epochs' starts, since a turn may be a step. Gives 0 if they do not tell."""
    return max((left // (before[at] - left) for at, left in now.items() if before.get(at, 0) > left >= 0), default=0)


@functools.lru_cache(256)
def _loops_around(code: CodeType, line: int) -> list[_Loop]:
    loops = [loop for number, text in _headers(code, line) if (loop := _parse(number, text))]
    return [] if loops and _sees_its_variables(code) else loops


def _sees_its_variables(code: CodeType) -> bool:
    """Whether a function may hold the dict of its variables, which a look at them would update."""
    return any(
        load.opname == "LOAD_GLOBAL"
        and (load.argval in ("locals", "eval", "exec") or (load.argval == "vars" and "CALL" in following.opname))
        for load, following in itertools.pairwise(dis.get_instructions(code))
    )


def _headers(code: CodeType, line: int) -> Iterator[tuple[int, str]]:
    """A line, and those above it that open the blocks which it is in."""
    least = sys.maxsize
    for number in range(line, code.co_firstlineno - 1, -1):
        text = linecache.getline(code.co_filename, number).rstrip()
        words = text.lstrip()
        if words and not words.startswith("#") and len(text) - len(words) < least:
            least = len(text) - len(words)
            yield number, words


def _parse(number: int, text: str) -> _Loop | None:
    if not text.startswith("for ") or "\\" in text:  # the parser warns of unknown escapes
        return None
    with ignoring(SyntaxError, ValueError):
        match ast.parse(f"{text}\n pass").body:
            case [ast.For(target=ast.Name(variable), iter=items)]:
                for node in ast.walk(items):  # a progress bar may be around it
                    match node:
                        case ast.Call(func=ast.Name("range" | "trange"), args=[stop] | [_, stop]):
                            return _Loop(number, variable, stop)
    return None


def _turns_of(loop: _Loop, frame: FrameType) -> int:
    # Before 3.13 a look at a function's variables makes a copy, which the frame keeps and a debugger writes back.
    copied = sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if copied and frame.f_trace:
        raise LookupError
    variables = frame.f_locals
    ours_alone = sys.getrefcount(variables) == 3  # the frame, this function and the call
    try:
        scope = ChainMap(variables, frame.f_globals)
        return _number(loop.stop, scope) - 1 - _number(ast.Name(loop.variable), scope)
    finally:
        if copied and ours_alone:
            variables.clear()  # or it would keep the job's tensors alive


def _number(node: ast.expr, scope: Mapping[str, Any]) -> int:
    if type(value := _value(node, scope)) is not int:
        raise LookupError
    return value


def _value(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return scope[name]
        case ast.Attribute(owner, name):
            return inspect.getattr_static(_value(owner, scope), name)
        case ast.Subscript(owner, ast.Constant(key)) if type(table := _value(owner, scope)) is dict:
            return table[key]
        case ast.BinOp(left, ast.Add(), right):
            return _number(left, scope) + _number(right, scope)
        case ast.BinOp(left, ast.Sub(), right):
            return _number(left, scope) - _number(right, scope)
    raise LookupError
