"""On two clients of a real kernel NFS server, a job sees what it would see without GoFetch."""

import json
import sys

import nfs_guest
import nfs_programs
import pytest
from differential import PROGRAM, REPOSITORY


@pytest.mark.full
def test_two_nfs_clients(tmp_path):
    """One test for all the programs, since a guest is slow to boot."""
    if reason := nfs_guest.missing():
        pytest.skip(reason)
    command = [sys.executable, nfs_programs.__file__, *nfs_guest.CLIENTS, nfs_guest.LOCAL]
    console = nfs_guest.run(command, tmp_path, PROGRAM, REPOSITORY / "python")
    print(console)
    results = {}
    for line in console.splitlines():
        if line.startswith(nfs_programs.MARK):
            results |= json.loads(line.removeprefix(nfs_programs.MARK))
    assert list(results) == [make.__name__ for make in nfs_programs.PROGRAMS], "the guest did not finish"
    assert {name: result["difference"] for name, result in results.items() if result["difference"]} == {}
    assert sum(result["from_copies"] for result in results.values()) > 0
