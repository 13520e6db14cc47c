"""A job that carries out the steps on its standard input, one line of JSON each, and prints what each one saw.

    python step_job.py FOLDER SECOND_MOUNT_OF_IT

A step is the name of a method of Job and its arguments. A path is joined to FOLDER, unless it begins with "./" and
so stays relative, or with "second/" and so goes through the second mount.
"""

import contextlib
import ctypes
import errno
import json
import mmap
import os
import random
import signal
import sys
import time
import zlib

DAY = 86400
MOST = 1 << 22  # more than any small file holds
CHUNK = 8 << 20
SIGNALS = signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM

libc = ctypes.CDLL(None, use_errno=True)
libc.fopen.restype = libc.fgets.restype = ctypes.c_void_p
libc.ftell.restype = ctypes.c_long


def content(tag, size):
    """Bytes that say which write made them, and differ from one offset to the next."""
    line = b"".join(b"%d.%d " % (tag, i) for i in range(97))
    line += b"\n" * (size > MOST)
    return (line * (size // len(line) + 1))[:size]


def place(draw, size):
    near = draw.choice([size, CHUNK, 2 * CHUNK, draw.randrange(size + 1), draw.randrange(size + 1)])
    return max(near - draw.choice([0, 50, 4096, 60_000]), 0)


def described(data):
    return f"{len(data)} bytes, {data[:8].decode()!r}..., CRC {zlib.crc32(data):08x}"


def attributes(status):
    """Those that two runs have in common."""
    if status.st_mode & 0o170000 == 0o040000:
        return "folder"
    modified = "today" if abs(status.st_mtime - time.time()) < DAY else status.st_mtime_ns
    return {"mode": oct(status.st_mode), "size": status.st_size, "links": status.st_nlink, "modified": modified}


@contextlib.contextmanager
def opened(path, flags, **options):
    fd = os.open(path, flags, 0o644, **options)
    try:
        yield fd
    finally:
        os.close(fd)


def read_by_stdio(path):
    stream = ctypes.c_void_p(libc.fopen(os.fsencode(path), b"rb"))
    if not stream:
        raise OSError(ctypes.get_errno(), path)
    data, buffer = b"", ctypes.create_string_buffer(1 << 16)
    while count := libc.fread(buffer, ctypes.c_size_t(1), ctypes.c_size_t(len(buffer)), stream):
        data += buffer.raw[:count]
    libc.fclose(stream)
    return data


def write(path, how, tag, size):
    """Also used by the other node."""
    if how == "replace":
        write(f"{path}.new", "rewrite", tag, size)
        os.rename(f"{path}.new", path)
    elif how == "truncate":
        os.truncate(path, size)
    else:
        flags = {"rewrite": os.O_CREAT | os.O_TRUNC, "append": os.O_CREAT | os.O_APPEND, "patch": 0}[how]
        with opened(path, os.O_WRONLY | flags) as fd:
            os.write(fd, content(tag, size))


class Job:
    def __init__(self, folder, second):
        self.folder, self.second = folder, second
        self.descriptors, self.mappings, self.inodes = {}, {}, {}
        self.removed = set()  # the handles whose files another node has removed
        # A byte arrives for each delivery, whereas Python may call a handler once for several.
        self.deliveries, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)
        os.chdir(folder)

    def do(self, name, *arguments):
        try:
            return getattr(self, name)(*arguments)
        except OSError as error:
            return errno.errorcode[error.errno]

    def path(self, name):
        if name.startswith("second/"):
            return self.second + name.removeprefix("second")
        return name if name.startswith("./") else f"{self.folder}/{name}"

    def announce(self, *names):
        import gofetch  # not sooner, since it takes longer than the rest of a plain run

        gofetch.announce(map(self.path, names))

    def read(self, name, how):
        path = self.path(name)
        if how == "stdio":
            return described(read_by_stdio(path))
        if how == "buffered":
            with open(path, "rb") as file:
                return described(file.read())
        with contextlib.ExitStack() as stack:
            folder = None
            if how == "openat":
                folder, path = stack.enter_context(opened(os.path.dirname(path), os.O_RDONLY)), os.path.basename(path)
            fd = stack.enter_context(opened(path, os.O_RDONLY, dir_fd=folder))
            if how == "mmap" and os.fstat(fd).st_size:
                return described(stack.enter_context(mmap.mmap(fd, 0, prot=mmap.PROT_READ))[:])
            return described(os.pread(fd, MOST, 0))

    def stat(self, name, how):
        path = self.path(name)
        return os.access(path, os.R_OK) if how == "access" else attributes(os.stat(path, follow_symlinks=how == "stat"))

    def list(self, name):
        # It walks the other folders first, so that this one may be listed ahead.
        for other in "", *(other for other in ("live", "new", "old") if other != name):
            with contextlib.suppress(OSError):
                os.listdir(self.path(other))
        time.sleep(0.01 * ("GOFETCH_BOARD" in os.environ))
        return sorted((entry.name, entry.is_symlink()) for entry in os.scandir(self.path(name)))

    def open(self, handle, name, mapped):
        self.close(handle)
        self.removed.discard(handle)
        self.descriptors[handle] = fd = os.open(self.path(name), os.O_RDONLY)
        status = os.fstat(fd)
        self.inodes[handle] = status.st_ino
        if mapped == "private" and status.st_size:
            self.mappings[handle] = mmap.mmap(fd, 0, access=mmap.ACCESS_COPY)
        elif mapped and status.st_size:
            self.mappings[handle] = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
        return attributes(status)

    def use(self, handle, how, size):
        if (fd := self.descriptors.get(handle)) is None:
            return "closed"
        if how == "fstat":
            return attributes(os.fstat(fd)) | ({"links": None} if handle in self.removed else {})
        if how == "mapping" and handle in self.mappings:
            return described(self.mappings[handle][: os.fstat(fd).st_size])  # past the end it would fault
        return described(os.pread(fd, MOST, size) if how == "pread" else os.read(fd, size))

    def roam(self, handle, seed):
        """Reads at random places, often across the borders of chunks and the end. It moves no offset."""
        if (fd := self.descriptors.get(handle)) is None:
            return "closed"
        draw, size, seen = random.Random(seed), os.fstat(fd).st_size, []
        for _ in range(40):
            at, length = place(draw, size), draw.choice([1, 100, 5000, 70_000])
            parts = [bytearray(length // 3), bytearray(length)]
            seen += [os.pread(fd, length, at), b"%d" % os.preadv(fd, parts, at), *parts]
            if handle in self.mappings:
                seen.append(self.mappings[handle][at : min(at + length, size)])
        return zlib.crc32(b"".join(seen))

    def seek(self, handle, seed):
        if (fd := self.descriptors.get(handle)) is not None:
            os.lseek(fd, place(random.Random(seed), os.fstat(fd).st_size), os.SEEK_SET)

    def scribble(self, handle, seed):
        """Writes to a private mapping."""
        mapping = self.mappings.get(handle)
        if mapping and (size := min(os.fstat(self.descriptors[handle]).st_size, len(mapping))):
            with contextlib.suppress(TypeError):
                mapping[random.Random(seed).randrange(size)] = ord("#")

    def stream(self, name, seed):
        """Goes about in a file by stdio."""
        draw, seen = random.Random(seed), []
        size, buffer = os.stat(self.path(name)).st_size, ctypes.create_string_buffer(1 << 17)
        stream = ctypes.c_void_p(libc.fopen(os.fsencode(self.path(name)), b"rb"))

        def seek_by(distance):
            # glibc 2.36's own relative seek can skip to the end of its buffer, after a character has been pushed back.
            if pushed_back:
                return libc.fseek(stream, ctypes.c_long(libc.ftell(stream) + distance), os.SEEK_SET)
            return libc.fseek(stream, ctypes.c_long(distance), os.SEEK_CUR)

        pushed_back = False
        for _ in range(60):
            match action := draw.randrange(8):
                case 0:
                    seen.append(libc.fseek(stream, ctypes.c_long(place(draw, size)), os.SEEK_SET))
                case 1:
                    seen.append(seek_by(draw.choice([-9000, -3, 0, 5, 9000])))
                case 2 | 3:
                    item, count = draw.choice([1, 7]), draw.choice([1, 30, 4096, 18_000])
                    got = libc.fread(buffer, ctypes.c_size_t(item), ctypes.c_size_t(count), stream)
                    seen.append(buffer.raw[: got * item])
                case 4:
                    seen.append(libc.fgets(buffer, 3000, stream) and buffer.value)
                case 5:
                    seen.append(libc.fgetc(stream))
                case 6:
                    seen += [libc.ungetc(libc.fgetc(stream) ^ draw.randrange(2), stream), libc.fgetc(stream)]
                case 7:
                    seek_by(0)  # after ungetc, a flush depends on the buffer
                    libc.fflush(stream)
                    seen.append(os.read(libc.fileno(stream), draw.choice([0, 50])))
                    seen.append(libc.fseek(stream, ctypes.c_long(libc.ftell(stream) // 100 * 100), os.SEEK_SET))
            seen += [libc.ftell(stream), libc.feof(stream)]
            pushed_back = action == 6
        libc.fclose(stream)
        return zlib.crc32(repr(seen).encode())

    def follow(self, handle, size, patience):
        """Reads on until so many bytes have come, as `tail -f` does."""
        data, deadline = b"", time.monotonic() + patience
        while len(data := data + os.read(self.descriptors[handle], MOST)) < size and time.monotonic() < deadline:
            time.sleep(0.05)
        return described(data)

    def close(self, handle):
        if handle in self.mappings:
            self.mappings.pop(handle).close()
        if handle in self.descriptors:
            os.close(self.descriptors.pop(handle))

    def close_inode(self, inode):
        for handle, held in self.inodes.items():
            if held == inode:
                self.close(handle)

    def ignore_links(self, inode):
        self.removed |= {handle for handle, held in self.inodes.items() if held == inode}

    def write(self, name, how, tag, size):
        path = self.path(name)
        if how not in ("shell", "spawn"):
            return write(path, how, tag, size)
        # Neither child has GoFetch in it when the file is opened.
        if how == "shell":
            child = os.posix_spawn("/bin/sh", ["sh", "-c", f'exec 2>&-; echo {tag} > "$0"', path], {})
        else:
            output = os.POSIX_SPAWN_OPEN, 1, path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644
            child = os.posix_spawn("/bin/echo", ["echo", str(tag)], os.environ, file_actions=[output])
        return os.waitpid(child, 0)[1]

    def rename(self, name, to):
        os.rename(self.path(name), self.path(to))

    def delete(self, name):
        os.unlink(self.path(name))

    def link(self, name, to):
        os.link(self.path(name), self.path(to), follow_symlinks=False)

    def symlink(self, target, name):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path(name))
        os.symlink(target, self.path(name))

    def chmod(self, name, mode):
        os.chmod(self.path(name), mode)

    def utime(self, name, seconds):
        os.utime(self.path(name), (seconds, seconds))

    def empty_folder(self, name):
        """Deletes a folder, which fails if hidden files are left in it, and makes it again."""
        path = self.path(name)
        for entry in os.listdir(path):
            os.unlink(f"{path}/{entry}")
        os.rmdir(path)
        os.mkdir(path)

    def fork(self, *steps):
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.write(writer, json.dumps([self.do(*step) for step in steps]).encode())
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader) as results:
            return json.loads(results.read() or "null"), os.waitpid(child, 0)[1]

    def signals(self):
        """Waits for a signal, and gives all that have come since the last call."""
        return [signal.Signals(number).name for number in os.read(self.deliveries, 99)]

    def end(self, status):
        """Exits, or dies of the signal that a negative status names."""
        if status < 0:
            signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        sys.exit(status)


if __name__ == "__main__":
    job = Job(*sys.argv[1:])
    for line in sys.stdin:
        print(json.dumps(job.do(*json.loads(line))), flush=True)
