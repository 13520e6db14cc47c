"""Direct reads: ranges, alignment, .npy files and the report of the route, without a GPU."""

import contextlib
import ctypes
import hashlib
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import SimulatedCuda

from gofetch import device
from gofetch.device import _cufile, _npy, _storage
from harness import REPOSITORY, compiled, write_blobs

DATA = random.Random(0).randbytes(5 * 4096 + 123)
ranges = st.tuples(st.integers(0, len(DATA) - 1), st.integers(1, len(DATA))).map(
    lambda pair: (pair[0], min(pair[1], len(DATA) - pair[0]))
)


@pytest.fixture(scope="module")
def fd(tmp_path_factory):
    path = tmp_path_factory.mktemp("direct") / "data"
    path.write_bytes(DATA)
    with open(path, "rb") as file:
        yield file.fileno()


class StrictCuFile:
    """Reads a block or two at a time, through the descriptor that it is given, and takes nothing unaligned."""

    def register(self, fd):
        return contextlib.nullcontext(fd)

    def read(self, fd, address, size, offset):
        assert address % 4096 == size % 4096 == offset % 4096 == 0
        return os.preadv(fd, [(ctypes.c_char * min(size, 8192)).from_address(address)], offset)

    def direct_reads(self):
        return None

    def route(self, before):
        return "direct", None


@settings(derandomize=True, deadline=None)
@given(ranges)
def test_cufile_gets_only_aligned_reads_and_the_caller_only_its_range(fd, wanted):
    offset, length = wanted
    try:
        result = _storage.through_cufile(StrictCuFile(), fd, offset, length, torch.device("cpu"))
    except _cufile.Unavailable as error:
        pytest.skip(str(error))
    assert result.tensor.numpy().tobytes() == DATA[offset : offset + length]


@settings(derandomize=True, deadline=None)
@given(ranges, st.integers(500, 9000))
def test_a_pinned_buffer_is_not_refilled_before_its_copy_has_run(fd, wanted, chunk):
    (offset, length), cuda = wanted, SimulatedCuda()
    out = torch.zeros(length, dtype=torch.uint8)
    _storage.through_pinned(cuda, out, fd, offset, chunk)
    assert out.numpy().tobytes() == DATA[offset : offset + length] and len(cuda.buffers) <= 2


@pytest.mark.parametrize(
    ("version", "control", "features", "counts", "route"),
    [
        (2, 0, 0, (None, None), "direct"),
        (2, 2, 0, (5, 6), "direct"),
        (2, 2, 0, (5, 5), "cufile-compat"),
        (0, 2, 0, (None, None), "cufile-compat"),
        (2, 2, 0, (None, None), "cufile"),
        (0, 2, 16, (None, None), "cufile"),
    ],
)
def test_direct_is_reported_only_on_evidence(version, control, features, counts, route):
    library = object.__new__(_cufile.CuFile)
    library._properties = _cufile._Properties(major_version=version, control_flags=control, feature_flags=features)
    library.direct_reads = lambda: counts[1]
    taken, reason = library.route(counts[0])
    assert (taken, reason is None) == (route, route == "direct")


def test_the_bindings_match_nvidias_header(tmp_path):
    headers = [found for entry in sys.path for found in Path(entry).glob("nvidia/*/include/cufile.h")]
    if not headers or not shutil.which("cc"):
        pytest.skip("needs a C compiler and cufile.h, which comes with torch for CUDA")
    properties, descriptor = _cufile._Properties, _cufile._Descriptor
    facts = {
        "sizeof(CUfileError_t)": ctypes.sizeof(_cufile._Status),
        "sizeof(CUfileDescr_t)": ctypes.sizeof(descriptor),
        "offsetof(CUfileDescr_t, handle.fd)": descriptor.fd.offset,
        "offsetof(CUfileDrvProps_t, nvfs.dcontrolflags)": properties.control_flags.offset,
        "offsetof(CUfileDrvProps_t, fflags)": properties.feature_flags.offset,
        f"sizeof(CUfileDrvProps_t) <= {ctypes.sizeof(properties)}": 1,
        "CU_FILE_HANDLE_TYPE_OPAQUE_FD": _cufile._OPAQUE_FD,
        "1 << CU_FILE_ALLOW_COMPAT_MODE": _cufile._ALLOWS_COMPATIBILITY,
    }
    (tmp_path / "cuda.h").write_text("typedef int CUresult; typedef void *CUstream;")
    source = f'#include <stddef.h>\n#include "{headers[0]}"\n'
    source += "".join(f'_Static_assert(({text}) == {value}, "{text}");\n' for text, value in facts.items())
    (tmp_path / "check.c").write_text(source)
    subprocess.run(["cc", "-fsyntax-only", "-w", "-I", tmp_path, tmp_path / "check.c"], check=True)


@pytest.mark.parametrize("dtype", ["?", "u1", "<i2", "<u2", "<i8", "<f2", "<f4", "<c16"])
@pytest.mark.parametrize(("shape", "order"), [((), "C"), ((0, 3), "C"), ((7, 3, 5), "C"), ((7, 3, 5), "F")])
def test_an_array_is_read_as_numpy_reads_it(tmp_path, dtype, shape, order):
    array = np.asarray(np.random.default_rng(0).integers(0, 99, shape), dtype, order)
    np.save(tmp_path / "a.npy", array)
    tensor, route, reason = device.read_npy(tmp_path / "a.npy", device="cpu")
    np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
    assert (route, bool(reason)) == ("host", True)
    for rows in (slice(2, 5), slice(-2, None), slice(5, 2)) if shape and order == "C" else ():
        np.testing.assert_array_equal(device.read_npy(tmp_path / "a.npy", rows, device="cpu").tensor, array[rows])


def test_bad_files_and_ranges_are_named(tmp_path):
    path = tmp_path / "a.npy"
    for array, message in (np.ones(2, ">f4"), "little-endian"), (np.array([{}]), "holds .O"):
        np.save(path, array)
        with pytest.raises(ValueError, match=message):
            device.read_npy(path)
    np.save(path, np.ones(100))
    path.write_bytes(path.read_bytes()[:-1])
    for call, message in (
        (lambda: device.read_npy(path), "has 927 bytes"),
        (lambda: device.read_npy(path, slice(0, 9, 2)), "consecutive"),
        (lambda: device.read(path, 900, 28), "28 cannot be read at 900"),
        (lambda: device.read(path, -1), "at -1"),
        (lambda: device.read(tmp_path), "not a regular file"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


HEADER = b"\x93NUMPY\x01\x00\x46\x00{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }".ljust(80)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.integers(0, 79), st.binary(max_size=3), st.integers(0, 3))
@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_a_damaged_header_is_read_or_refused_by_name(at, inserted, removed):
    with open(os.memfd_create("npy"), "wb", buffering=0) as file:
        file.write(HEADER[:at] + inserted + HEADER[at + removed :])
        try:
            assert isinstance(_npy.parse(file.fileno(), "a.npy").dtype, torch.dtype)
        except ValueError as error:
            assert str(error).startswith("'a.npy' ")


def test_under_gofetch_a_remote_file_is_read_from_its_copy(work, mount):
    remote = mount(write_blobs(work.path / "data", count=2, size=100_000))
    body = """
        import hashlib, sys
        from gofetch import device
        print(hashlib.sha256(device.read(sys.argv[1] + "/00001.bin", 10, 90_000).tensor.cpu().numpy()).hexdigest())
    """
    command, env = work.script(body, torch=False), {"PYTHONPATH": str(REPOSITORY / "python")}
    run = work.run([*command, remote.path], env=env)
    expected = (remote.source / "00001.bin").read_bytes()[10:90_010]
    assert run.stdout == hashlib.sha256(expected).hexdigest() + "\n"
    assert (remote.stats().total.job_bytes, run.summary["files_fetched"]) == (0, 1)


def test_cufile_and_direct_descriptors_get_the_copys_own_device(work, mount):
    source = "#include <sys/stat.h>\nint device(int fd) { struct stat s; fstat(fd, &s); return s.st_dev; }"
    libraries = [compiled(work.path, name, source, "-shared", "-fPIC") for name in ("libcufile.so.0", "libother.so")]
    body = """
        import ctypes
        from announced import *
        fd = os.open(path := cached("00000.bin"), os.O_RDONLY)
        expect_copy(fd)
        direct = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY | os.O_DIRECT)
        names = {path.stat().st_dev: "source", os.stat("cache").st_dev: "cache"}
        cufile, other = map(ctypes.CDLL, sys.argv[2:])
        print(*(names[device] for device in (cufile.device(fd), other.device(fd), other.device(direct))))
    """
    remote = mount(write_blobs(work.path / "data", count=1))
    assert work.run(work.script(body, remote.path, *libraries, torch=False)).stdout == "cache source cache\n"
