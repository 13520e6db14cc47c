"""How many epochs a job is taken to have left, which decides whether storing decoded images pays."""

import runpy
import textwrap
import weakref

import pytest

from gofetch._metrics import epochs

pytestmark = pytest.mark.matrix

PRELUDE = """
import argparse
args, config, total = argparse.Namespace(first=2, epochs=5), {"epochs": 3}, 3
def bar(items, **options):
    return items
"""


def told(tmp_path, source, **names):
    """What the job is told at each call of `begin()` but the first."""
    turns = []
    (tmp_path / "job.py").write_text(PRELUDE + textwrap.dedent(source))
    runpy.run_path(str(tmp_path / "job.py"), {"begin": lambda: turns.append(epochs.turns_left()), **names})
    return list(map(epochs.epochs_left, turns, turns[1:]))


@pytest.mark.parametrize(
    "header",
    [
        "for epoch in range(3):",
        "for epoch in range(total):  # all of them",
        "for epoch in range(args.first, args.epochs):",
        "for epoch in range(1, config['epochs'] + 1):",
        "for epoch in bar(range(args.epochs - 2), name='epochs'):",
    ],
)
@pytest.mark.parametrize("scope", ["if True:", "def main(total=3):"])
def test_the_usual_loops_are_understood(tmp_path, header, scope):
    source = f"""
        def main():
            pass
        def one_epoch():
            for earlier in range(100):
                pass
            begin()
        {scope}
            {header}
                if epoch >= 0:

        # a remark
                    one_epoch()
        main()
    """
    assert told(tmp_path, source) == [1, 0]


def test_a_loop_over_steps_counts_by_how_many_an_epoch_takes(tmp_path):
    source = """
        for step in range(40):
            if step % 10 == 0:
                begin()
    """
    assert told(tmp_path, source) == [2, 1, 0]


def test_none_of_the_jobs_code_is_run_to_learn_a_bound(tmp_path):
    source = """
        class Settings:
            @property
            def epochs(self):
                asked.append(1)
                return 4
        settings = Settings()
        for epoch in range(settings.epochs):
            begin()
    """
    asked = []
    assert (told(tmp_path, source, asked=asked), asked) == ([0, 0, 0], [1])


def test_variables_that_the_job_or_its_debugger_holds_are_not_taken_away(tmp_path):
    source = """
        import inspect, sys
        def inspects(rate=1):
            settings = inspect.currentframe().f_locals
            for epoch in range(1):
                begin()
            assert settings["rate"] == 1
        def at_the_prompt(frame, event, _):
            if frame.f_code.co_name == "debugged":
                begin()
                return at_the_prompt
        def debugged(rate=1):
            for epoch in range(1):
                assert rate == 1
        inspects()
        sys.settrace(at_the_prompt)
        try:
            debugged()
        finally:
            sys.settrace(None)
    """
    assert set(told(tmp_path, source)) == {0}


@pytest.mark.parametrize("variables", ["locals()", "vars()"])
def test_a_functions_variables_are_neither_kept_alive_nor_shown_to_it(tmp_path, variables):
    source = f"""
        def frees():
            vars(args)
            for epoch in range(3):
                tensor = argparse.Namespace()
                alive = ref(tensor)
                begin()
                del tensor
                assert alive() is None
        def logs(rate=1):
            settings = {variables}
            for epoch in range(2):
                begin()
            assert settings == dict(rate=1)
        frees(), logs()
    """
    assert told(tmp_path, source, ref=weakref.ref) == [1, 0, 0, 0]
