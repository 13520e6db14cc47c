"""In a scout: runs on the calling thread what a dataset hands to a pool or to an event loop.

The job's threads are gone, so nothing else would run it. Its opens then also come in one order, and can be aborted.
"""

import contextlib
import itertools
import sys
from collections.abc import Callable, Coroutine
from typing import Any


def inline() -> None:
    if pools := sys.modules.get("concurrent.futures.thread"):
        pools.ThreadPoolExecutor.submit = _submit
    if (asyncio := sys.modules.get("asyncio")) and (tasks := sys.modules.get("asyncio.tasks")):
        asyncio.run_coroutine_threadsafe = tasks.run_coroutine_threadsafe = _run_coroutine  # type: ignore[attr-defined]
    if processes := sys.modules.get("multiprocessing.pool"):
        pool = processes.ThreadPool
        pool.map = lambda _, func, iterable, chunksize=None: list(map(func, iterable))
        pool.starmap = lambda _, func, iterable, chunksize=None: list(itertools.starmap(func, iterable))
        pool.imap = pool.imap_unordered = lambda _, func, iterable, chunksize=None: map(func, iterable)


def _submit(_: object, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    future = sys.modules["concurrent.futures"].Future()
    try:
        future.set_result(function(*arguments, **keywords))
    except Exception as error:
        future.set_exception(error)
    return future


def _run_coroutine(coro: Coroutine[Any, Any, Any], loop: object) -> Any:
    return _submit(None, _complete, coro)


_idle_loops: list[Any] = []


def _complete(coroutine: Coroutine[Any, Any, Any]) -> Any:
    asyncio = sys.modules["asyncio"]
    loop, outer = _idle_loops.pop() if _idle_loops else asyncio.SelectorEventLoop(), asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        result = loop.run_until_complete(coroutine)
    except BaseException:
        with contextlib.suppress(RuntimeError):
            loop.close()  # with the tasks that an abort has left in it
        raise
    finally:
        asyncio._set_running_loop(outer)
    _idle_loops.append(loop)
    return result
