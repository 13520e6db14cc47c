"""`gofetch run` is transparent: streams, terminal, signals, exit status and the user's own hooks."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from harness import GOFETCH, environment, wait_until


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_streams_and_arguments_pass_through(work):
    script = 'cat; printf "%s|" "$@"; echo complaint >&2'
    run = work.run(["sh", "-c", script, "sh", "--cache-size", "a b", "", "$HOME"], input="in\n")
    assert run.stdout == "in\n--cache-size|a b||$HOME|"
    assert run.job_stderr == "complaint\n"
    assert run.own_lines == ["gofetch: nothing was prefetched: " + run.summary["reason"]]


def test_the_reason_says_what_attached(work):
    hooks_missing, no_loader = "no Python process attached", "the job used no PyTorch DataLoader"
    for command, reason in [
        ([GOFETCH, "--version"], "no process attached"),  # which is statically linked
        (["env", "-i", sys.executable, "-c", ""], hooks_missing),
        (["env", "PYTHONPATH=src", sys.executable, "-c", ""], hooks_missing),
        ([sys.executable, "-W", "ignore", "-uI", "-c", ""], hooks_missing),
        ([sys.executable, "-Wignore::ImportWarning", "-c", "", "-I"], no_loader),
        ([sys.executable, "-c", ""], no_loader),
    ]:
        assert work.run(command).own_lines[0].startswith("gofetch: nothing was prefetched: " + reason), command


@pytest.mark.parametrize("flags", [["--observe"], ["--dataset-id", "/missing=name", "--cache-dir", "/dev/null/cache"]])
def test_nothing_else_hides_that_no_process_attached(work, flags):
    assert work.run([GOFETCH, "--version"], *flags).summary["reason"].startswith("no process attached")


def test_the_job_has_the_descriptors_that_it_would_have_had(work):
    with open(os.devnull) as extra:
        command, options = ["ls", "/proc/self/fd"], {"pass_fds": [extra.fileno()]}
        assert work.run(command, **options).stdout == work.plain(command, **options).stdout


@pytest.mark.parametrize("status", [0, 1, 7, 255])
def test_exit_status(work, status):
    run = work.run(["sh", "-c", f"exit {status}"], check=False)
    assert run.status == run.summary["exit_status"] == status


@pytest.mark.parametrize("name", ["KILL", "TERM", "INT", "SEGV", "ABRT", "PIPE", "USR1"])
def test_it_dies_of_the_jobs_signal(work, name):
    run = work.run(["sh", "-c", f"ulimit -c 0; kill -{name} $$"], check=False)
    assert run.status == -signal.Signals["SIG" + name]
    assert run.job_stderr == ""


def test_commands_that_cannot_start(work):
    (work.path / "plain").write_text("echo no")
    (work.path / "orphan").write_text("#!/no/such/interpreter\n")
    (work.path / "orphan").chmod(0o755)
    cases = [
        ("no-such-command", 127, "command not found"),
        ("./missing", 127, "no such file"),
        ("./orphan", 127, "interpreter is missing"),
        ("./plain", 126, "permission denied"),
        (str(work.path), 126, "is a directory"),
    ]
    for command, status, cause in cases:
        run = work.run([command], check=False)
        assert (run.status, len(run.stderr.splitlines())) == (status, 1)
        assert command in run.stderr and cause in run.stderr


def test_a_script_without_an_interpreter_line_runs_as_in_a_shell(work):
    (work.path / "script").write_text('echo "got $1"')
    (work.path / "script").chmod(0o755)
    assert work.run(["./script", "this"]).stdout == "got this\n"


@pytest.mark.parametrize(
    ("words", "variables", "cause"),
    [
        ([], {}, "no command was given"),
        (["--cache-size", "lots", "touch", "ran"], {}, '"lots" is not a size'),
        (["--max-inflight", "0", "touch", "ran"], {}, "from 1 to 4096"),
        (["--cach-dir", "x", "touch", "ran"], {}, "unknown flag"),
        (["--summary", "missing/s.json", "touch", "ran"], {}, "cannot write the summary"),
        (["--config", "missing.yaml", "touch", "ran"], {}, "missing.yaml"),
        (["touch", "ran"], {"GOFETCH_REVALIDATE": "soon"}, "GOFETCH_REVALIDATE"),
    ],
)
def test_bad_settings_stop_before_the_job_starts(work, words, variables, cause):
    run = work.plain([GOFETCH, "run", *words], env=variables, check=False)
    assert run.status == 1 and cause in run.stderr
    assert not (work.path / "ran").exists()


def test_nohup_still_protects_the_job(work):
    command = work.script("import signal; print(signal.getsignal(signal.SIGHUP).name)", torch=False)
    assert work.plain(["nohup", *work.prefix(), *command]).stdout == "SIG_IGN\n"


def test_killing_the_wrapper_kills_job_and_engine(work):
    with work.start(["sh", "-c", "echo ready; exec sleep 1000"]) as job:
        job.expect("ready")
        (engine,) = wait_until(lambda: [one for one in work.engines() if one["job_pid"]])
        job.process.kill()
        wait_until(lambda: not alive(engine["pid"]) and not alive(engine["job_pid"]))
    assert work.engines() == []


def test_status_lists_the_engines_of_a_cache_directory(work):
    assert work.engines() == []
    with work.start(["sh", "-c", "echo ready; read line # \x1b[31m"]) as job:
        job.expect("ready")
        (engine,) = work.engines()
        assert Path(f"/proc/{engine['pid']}/cmdline").read_text() == "gofetch\0engine\0"
        assert engine["cache_dir"] == str(work.cache)
        table = work.plain([GOFETCH, "status", "--cache-dir", work.cache]).stdout
        assert str(engine["pid"]) in table and "\\x1b[31m" in table and "\x1b" not in table
        assert json.loads(work.plain([GOFETCH, "status", "--json", "--cache-dir", work.path]).stdout) == []
        job.resume()
        job.finish()
    assert not alive(engine["pid"])


@pytest.mark.parametrize("hook", ["print('own hook')", "raise RuntimeError('own failure')", "import missing_module"])
def test_the_users_sitecustomize_runs_as_it_would_alone(work, hook):
    (work.path / "site").mkdir()
    (work.path / "site" / "sitecustomize.py").write_text(hook)
    body = """
        import sys
        print(sys.path, getattr(sys.modules.get("sitecustomize"), "__file__", None), "torch" in sys.modules)
    """
    command, env = work.script(body, torch=False), {"PYTHONPATH": str(work.path / "site")}
    plain, run = work.plain(command, env=env), work.run(command, env=env)
    assert (run.stdout, run.job_stderr) == (plain.stdout, plain.stderr)


def test_the_users_preloaded_library_stays(work):
    run = work.run(["cat", "/proc/self/maps"], env={"LD_PRELOAD": "libm.so.6"})
    assert "/libm" in run.stdout and "/libgofetch.so" in run.stdout


def test_a_python_without_torch_fails_as_it_would_alone(work):
    command = [sys.executable, "-c", "import sys; sys.path[:] = [sys.path[0]]; import torch.utils.data"]
    plain, run = work.plain(command, check=False), work.run(command, check=False)
    assert (run.status, run.job_stderr) == (1, plain.stderr)
    assert len(run.own_lines) == 1


def test_the_log_has_the_records_of_supervisor_engine_and_job(work):
    body = """
        from _gofetch._runtime import native
        native.attach()
        native.log("from the hooks")
        print("ready", flush=True)
        input()
    """
    env, log = environment(GOFETCH_LOG="log", GOFETCH_PROFILE="profiles"), work.path / "log"
    with work.start(work.script(body, torch=False), env=env) as job:
        job.expect("ready")
        wait_until(lambda: 'level=WARN msg="from the hooks"' in log.read_text())
        job.resume()
        assert job.finish().job_stderr == ""
    assert 'msg="started the job"' in log.read_text() and 'msg="the job ended"' in log.read_text()
    assert len([file for file in (work.path / "profiles").iterdir() if file.stat().st_size]) == 2


def test_a_log_that_cannot_be_written_costs_one_line(work):
    run = work.run(["echo", "ran"], env={"GOFETCH_LOG": "missing/log"})
    assert (run.stdout, run.job_stderr) == ("ran\n", "")
    assert "GOFETCH_LOG was not written" in run.stderr


def test_a_closed_reader_of_the_summary_changes_nothing(work):
    with work.start(["sh", "-c", "read line; exit 3"]) as job:
        job.process.stderr.close()
        job.resume()
        assert job.process.wait() == 3
