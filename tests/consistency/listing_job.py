"""Walks a tree at random while it changes it, and compares each of libc's answers with the kernel's own.

    python listing_job.py FOLDER SEED

The kernel is asked by raw system calls, which the interposer does not see. It prints how many of each case it has met.
"""

import collections
import contextlib
import ctypes
import errno
import json
import os
import platform
import random
import struct
import sys
import time

OPENAT, GETDENTS, FACCESSAT = {"x86_64": (257, 217, 269), "aarch64": (56, 61, 48)}[platform.machine()]
HERE, FOLDER, LINK = -100, 4, 10
libc = ctypes.CDLL(None, use_errno=True)
libc.opendir.restype = libc.fdopendir.restype = libc.readdir64.restype = ctypes.c_void_p
libc.telldir.restype = libc.syscall.restype = ctypes.c_long
Entry = collections.namedtuple("Entry", "inode position type name")
draw, met = random.Random(int(sys.argv[2])), collections.Counter()


def entry_of(data):
    inode, position, _, kind = struct.unpack_from("=QqHB", data)
    return Entry(inode, position, kind, data[19:].partition(b"\0")[0])


def kernels(path):
    """A folder's entries, or the error."""
    fd = libc.syscall(OPENAT, HERE, path, os.O_RDONLY | os.O_DIRECTORY)
    if fd < 0:
        return ctypes.get_errno()
    entries, buffer = [], ctypes.create_string_buffer(1 << 15)
    while (size := libc.syscall(GETDENTS, fd, buffer, len(buffer))) > 0:
        data = buffer.raw[:size]
        while data:
            (length,) = struct.unpack_from("=H", data, 16)
            entries.append(entry_of(data[:length]))
            data = data[length:]
    os.close(fd)
    return entries


def read(stream, most=sys.maxsize):
    entries = []
    while len(entries) < most and (at := libc.readdir64(stream)):
        entries.append(entry_of(ctypes.string_at(at, 19) + ctypes.string_at(at + 19)))
    return entries


def same(got, expected, *where):
    assert got == expected, (where, got, expected)


def change(folder):
    """Makes, removes or renames a name. The folder's times are put back, since a bucket's would not show it."""
    with contextlib.suppress(OSError):
        fresh, old = folder + b"/new\xfe%d.txt" % draw.randrange(99), folder + b"/%d.txt" % draw.randrange(3)
        how = draw.choice(["create", "mkdir", "symlink", "delete", "rename"])
        {
            "create": lambda: open(fresh, "w").close(),
            "mkdir": lambda: os.mkdir(fresh),
            "symlink": lambda: os.symlink("..", fresh),
            "delete": lambda: os.unlink(old),
            "rename": lambda: os.rename(old, fresh),
        }[how]()
        os.utime(folder, (1e9, 1e9))
        met[how] += 1


def listed(path):
    expected = kernels(path)
    by_descriptor = isinstance(expected, list) and draw.random() < 0.3
    stream = ctypes.c_void_p(libc.fdopendir(os.open(path, os.O_RDONLY)) if by_descriptor else libc.opendir(path))
    if not stream:
        same(ctypes.get_errno(), expected, path)
        met[errno.errorcode[expected]] += 1
        return []
    cut = draw.randrange(len(expected) + 1)
    same(read(stream, cut), expected[:cut], path)
    place, how = libc.telldir(stream), draw.choice(["read", "seekdir", "rewinddir", "dirfd", "changed"])
    met[how] += 1
    if how == "changed":
        change(path)
        # Whether the changed names show is left open by POSIX.
        stayed = {entry.name for entry in expected} & {entry.name for entry in kernels(path)}
        names = [entry.name for entry in expected[:cut] + read(stream)]
        same(sorted(name for name in names if name in stayed), sorted(stayed), path, how)
        libc.rewinddir(stream)
        expected, cut = kernels(path), 0
    elif how == "seekdir":
        read(stream, draw.randrange(9))
        libc.seekdir(stream, ctypes.c_long(place))
    elif how == "rewinddir":
        libc.rewinddir(stream)
        cut = 0
    elif how == "dirfd":
        same(os.fstat(libc.dirfd(stream)).st_ino, os.stat(path).st_ino, path, how)
    same(read(stream), expected[cut:], path, how)
    libc.closedir(stream)
    return expected


def walk(path, links):
    time.sleep(0.005)  # which lets the engine get ahead
    entries = listed(path)
    for name in b"0.txt", b"7.txt", b"0.npy":
        exists = libc.syscall(FACCESSAT, HERE, path + b"/" + name, os.F_OK) == 0
        same(os.path.exists(path + b"/" + name), exists, path, name)
    below = [entry for entry in entries if entry.type in (FOLDER, LINK) and entry.name not in (b".", b"..")]
    below.sort(key=lambda entry: entry.name)
    for place, entry in enumerate(below):
        if draw.random() < 0.1:  # one that the engine may have listed already
            change(path + b"/" + draw.choice(below[place:]).name)
        met["not UTF-8"] += b"\xff" in entry.name
        if entry.type == FOLDER and not links:
            walk(path + b"/" + entry.name, links)
        elif entry.type == LINK and not links:
            met["link"] += 1
            walk(path + b"/" + entry.name, links + 1)


walk(os.fsencode(sys.argv[1]), 0)
print(json.dumps(met))
