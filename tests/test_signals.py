"""Whoever a signal is sent to, the job gets it once."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from harness import environment, wait_until

COUNT_SIGNALS = """
    import os, signal, sys
    if sys.argv[1:] == ["own group"]:
        os.setpgid(0, 0)
    names = "INT QUIT TERM HUP USR1 USR2 ALRM XCPU"
    wanted = [signal.Signals["SIG" + name] for name in names.split()]
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    print("ready", flush=True)
    while (got := signal.sigwaitinfo(wanted)).si_signo != signal.SIGXCPU:
        print(signal.Signals(got.si_signo).name, "forwarded" if got.si_pid == os.getppid() else "direct", flush=True)
"""
NAMES = ["SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM"]


def children(pid):
    found = subprocess.run(f"cat /proc/{pid}/task/*/children", shell=True, capture_output=True, text=True).stdout
    return sorted(map(int, found.split()))


def send_together(supervisor, pids, name):
    """Signals the processes in turn. The supervisor is stopped meanwhile, so that a slow test changes nothing."""
    os.kill(supervisor, signal.SIGSTOP)
    wait_until(lambda: Path(f"/proc/{supervisor}/stat").read_text().rpartition(") ")[2][0] == "T")
    for pid in pids:
        os.kill(pid, signal.Signals[name])
    os.kill(supervisor, signal.SIGCONT)


def finish(job):
    """Signals are forwarded in the order of their arrival, so any second copy comes before this last one."""
    job.process.send_signal(signal.SIGXCPU)
    run = job.finish()
    assert run.stdout == ""
    return run


def test_a_signal_to_the_supervisor_alone_is_forwarded_each_time(work):
    with work.start(work.script(COUNT_SIGNALS, torch=False)) as job:
        job.expect("ready")
        for name in ["SIGTERM", *NAMES]:
            job.process.send_signal(signal.Signals[name])
            job.expect(f"{name} forwarded")
        finish(job)


@pytest.mark.parametrize("place", ["same group", "own group"])
def test_a_signal_to_the_group(work, place):
    with work.start(work.script(COUNT_SIGNALS, place, torch=False)) as job:
        job.expect("ready")
        for name in NAMES:
            os.killpg(job.process.pid, signal.Signals[name])
            job.expect(f"{name} {'direct' if place == 'same group' else 'forwarded'}")
        finish(job)


@pytest.mark.parametrize("place", ["same group", "own group"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_signal_to_every_process_as_slurm_sends_it(work, place, order):
    with work.start(work.script(COUNT_SIGNALS, place, torch=False)) as job:
        job.expect("ready")
        wait_until(lambda: [engine for engine in work.engines() if engine["depth"]])
        supervisor = job.process.pid
        for name in NAMES:
            send_together(supervisor, [supervisor, *children(supervisor)][::order], name)
            job.expect(f"{name} direct")
        assert finish(job).summary["engine_restarts"] == 0


def test_a_signal_to_all_that_is_named_gofetch_is_forwarded(work):
    with work.start(work.script(COUNT_SIGNALS, torch=False)) as job:
        job.expect("ready")
        supervisor = job.process.pid
        named = [pid for pid in children(supervisor) if Path(f"/proc/{pid}/comm").read_text() == "gofetch\n"]
        assert named
        send_together(supervisor, [supervisor, *named], "SIGTERM")
        job.expect("SIGTERM forwarded")
        finish(job)


def test_signals_are_still_forwarded_once_the_witnesses_are_killed(work):
    with work.start(work.script(COUNT_SIGNALS, torch=False)) as job:
        job.expect("ready")
        witnesses = [
            pid for pid in children(job.process.pid) if "signal-witness" in Path(f"/proc/{pid}/cmdline").read_text()
        ]
        assert len(witnesses) == 2
        for pid in witnesses:
            os.kill(pid, signal.SIGKILL)
        job.process.terminate()
        job.expect("SIGTERM forwarded")
        finish(job)


def test_the_terminal_is_the_jobs_and_ctrl_c_is_not_doubled(work):
    body = "\n    import os\n    print(os.isatty(0), os.tcgetpgrp(0) == os.getpgrp())" + COUNT_SIGNALS
    command = [*work.prefix("--quiet"), *work.script(body, torch=False)]
    keyboard, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["setsid", "--ctty", *command], env=environment(), **streams) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["True True\n", "ready\n"]
        for _ in range(3):
            os.write(keyboard, b"\x03")
            assert process.stdout.readline() == "SIGINT direct\n"
            process.send_signal(signal.SIGTERM)  # queued behind any second SIGINT
            assert process.stdout.readline() == "SIGTERM forwarded\n"
        process.send_signal(signal.SIGXCPU)
        assert process.stdout.read() == ""
    os.close(keyboard)
    os.close(terminal)
    assert process.returncode == 0
