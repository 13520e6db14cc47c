// Wrappers for the calls that read or seek through a descriptor.
#include "wrap.h"

// Returns whether the caller is now inside the gate, which keeps the offset from being copied in mid-read.
static bool before_read(struct open_file *file, int fd, int64_t offset, size_t length) {
    recheck_before_read(file, fd, offset, length);
    if (offset != OWN_OFFSET || !LOAD(file->on_copy)) return false;
    gate_enter();
    return true;
}

// A descriptor that is not followed is mostly a pipe or a socket.
static struct timing time_read(const struct open_file *file) {
    return !file ? account_begin(IDLES) : LOAD(file->on_copy) ? (struct timing){0} : account_begin(WAITS_FOR_SOURCE);
}

static ssize_t after_read(struct open_file *file, int fd, int64_t offset, ssize_t got, bool served, int64_t took) {
    trace_read(fd, offset, got);
    if (file) {
        if (got == 0) file->ended = true;
        usage_add(&file->usage, offset, got);
        if (!served) file->usage.unreported.took += took;
        account_reads(file, false);
        if (!served) serving_missed(file, fd, got);
    } else {
        changes_notice();  // this may be a pipe, with word from the process that made a change
    }
    return got;
}

// The length is worked out only for a descriptor that leads to a copy. Only a read with parts can be served from extents.
#define READ_PARTS(fd, offset, length, parts, count, pass_on)                                  \
    {                                                                                          \
        struct open_file *file = file_of(fd);                                                  \
        int64_t start = offset;                                                                \
        ssize_t got;                                                                           \
        if (may_be_served(file) && serving_read(file, fd, parts, count, start, &got))          \
            return after_read(file, fd, start, got, true, 0);                                  \
        bool inside = file && LOAD(file->on_copy) && before_read(file, fd, start, length);     \
        struct timing timing = time_read(file);                                                \
        got = pass_on;                                                                         \
        if (inside) gate_leave();                                                              \
        return after_read(file, fd, start, got, false, account_end(&timing));                  \
    }

// A read that is not valid is left for libc to refuse.
#define READ(fd, offset, valid, pass_on) READ_PARTS(fd, offset, size, (&(struct iovec){to, size}), valid, pass_on)
#define READ_VECTOR(fd, offset, valid, pass_on) READ_PARTS(fd, offset, iovec_length(parts, count), parts, (valid) ? count : 0, pass_on)

WRAP(ssize_t, read, int fd, void *to, size_t size) READ(fd, OWN_OFFSET, true, NEXT(read)(fd, to, size))
WRAP(ssize_t, __read_chk, int fd, void *to, size_t size, size_t room)
READ(fd, OWN_OFFSET, size <= room, NEXT(__read_chk)(fd, to, size, room))
WRAP(ssize_t, readv, int fd, const struct iovec *parts, int count) READ_VECTOR(fd, OWN_OFFSET, true, NEXT(readv)(fd, parts, count))

// With an offset of -1, preadv2 reads at the descriptor's, and the others fail.
#define POSITIONED(pread, pread_chk, preadv, preadv2)                                                                  \
    WRAP(ssize_t, pread, int fd, void *to, size_t size, off_t at) READ(fd, at, at >= 0, NEXT(pread)(fd, to, size, at)) \
    WRAP(ssize_t, pread_chk, int fd, void *to, size_t size, off_t at, size_t room)                                     \
    READ(fd, at, at >= 0 && size <= room, NEXT(pread_chk)(fd, to, size, at, room))                                     \
    WRAP(ssize_t, preadv, int fd, const struct iovec *parts, int count, off_t at)                                      \
    READ_VECTOR(fd, at, at >= 0, NEXT(preadv)(fd, parts, count, at))                                                   \
    WRAP(ssize_t, preadv2, int fd, const struct iovec *parts, int count, off_t at, int flags)                          \
    READ_VECTOR(fd, at, at >= OWN_OFFSET && !flags,                                                                    \
                NEXT(preadv2) ? NEXT(preadv2)(fd, parts, count, at, flags) : syscall(SYS_preadv2, fd, parts, count, at, 0L, flags))

POSITIONED(pread, __pread_chk, preadv, preadv2)
POSITIONED(pread64, __pread64_chk, preadv64, preadv64v2)

// These have the kernel pass the bytes on.
#define TRANSFER(fd, at, length, pass_on) READ_PARTS(fd, at ? *at : OWN_OFFSET, length, NULL, 0, pass_on)

WRAP(ssize_t, sendfile, int to, int fd, off_t *at, size_t size) TRANSFER(fd, at, size, NEXT(sendfile)(to, fd, at, size))
WRAP(ssize_t, sendfile64, int to, int fd, off_t *at, size_t size) TRANSFER(fd, at, size, NEXT(sendfile64)(to, fd, at, size))
WRAP(ssize_t, splice, int fd, off_t *at, int to, off_t *to_at, size_t size, unsigned flags)
TRANSFER(fd, at, size, NEXT(splice)(fd, at, to, to_at, size, flags))
WRAP(ssize_t, copy_file_range, int fd, off_t *at, int to, off_t *to_at, size_t size, unsigned flags)
TRANSFER(fd, at, size, NEXT_OR_SYS(copy_file_range, fd, at, to, to_at, size, flags))

// Advice that a range will be needed would have the source read, although extents will serve it.
#define WILL_NEED(wanted, pass_on)                                                         \
    {                                                                                      \
        if (wanted) usage_advise(file_of(fd), length);                                     \
        int64_t served = wanted ? serving_will_need(file_of(fd), fd, offset, length) : 0; \
        if (served == INT64_MAX) return 0;                                                 \
        offset += served, length -= length ? served : 0;                                   \
        return pass_on;                                                                    \
    }

WRAP(int, posix_fadvise, int fd, off_t offset, off_t length, int advice)
WILL_NEED(advice == POSIX_FADV_WILLNEED, NEXT(posix_fadvise)(fd, offset, length, advice))
WRAP(int, posix_fadvise64, int fd, off_t offset, off_t length, int advice)
WILL_NEED(advice == POSIX_FADV_WILLNEED, NEXT(posix_fadvise64)(fd, offset, length, advice))
WRAP(ssize_t, readahead, int fd, off_t offset, size_t length) WILL_NEED(length, NEXT(readahead)(fd, offset, length))

// A seek from the end asks for the size, as fstat does.
#define SEEK(name)                                                                                \
    WRAP(off_t, name, int fd, off_t offset, int whence) {                                         \
        struct open_file *file = file_of(fd);                                                     \
        if (!file) return NEXT(name)(fd, offset, whence);                                         \
        if (whence == SEEK_END) recheck_before_stat(file);                                        \
        gate_enter();                                                                             \
        off_t position = NEXT(name)(fd, offset, whence);                                          \
        gate_leave();                                                                             \
        if (whence == SEEK_CUR && !offset) usage_reach(&file->usage, position);                   \
        if (position >= 0) file->usage.position = position;                                       \
        if (position >= 0 && whence == SEEK_END) usage_set_size(&file->usage, position - offset); \
        return position;                                                                          \
    }

SEEK(lseek)
SEEK(lseek64)
