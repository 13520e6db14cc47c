// Wrappers for the calls that open, lock and close.
#include "../redirect/redirect.h"

#include <stdarg.h>
#include <stdio.h>

#define TAKES_MODE(flags) ((flags) & O_CREAT || ((flags) & O_TMPFILE) == O_TMPFILE)

#define LAST_ARGUMENT(type, before)           \
    ({                                        \
        va_list rest;                         \
        va_start(rest, before);               \
        type value = va_arg(rest, type);      \
        va_end(rest);                         \
        value;                                \
    })

#define MODE (TAKES_MODE(flags) ? LAST_ARGUMENT(mode_t, flags) : 0)

#define OPEN(folder, flags, pass_on)                          \
    {                                                         \
        struct opening opening;                               \
        int fd = before_open(&opening, folder, path, flags);  \
        if (fd < 0) after_open(&opening, fd = pass_on);       \
        return fd;                                            \
    }

WRAP(int, open, const char *path, int flags, ...) OPEN(AT_FDCWD, flags, NEXT(open)(path, flags, MODE))
WRAP(int, open64, const char *path, int flags, ...) OPEN(AT_FDCWD, flags, NEXT(open64)(path, flags, MODE))
WRAP(int, __open_2, const char *path, int flags) OPEN(AT_FDCWD, flags, NEXT(__open_2)(path, flags))
WRAP(int, __open64_2, const char *path, int flags) OPEN(AT_FDCWD, flags, NEXT(__open64_2)(path, flags))
WRAP(int, openat, int at, const char *path, int flags, ...) OPEN(at, flags, NEXT(openat)(at, path, flags, MODE))
WRAP(int, openat64, int at, const char *path, int flags, ...) OPEN(at, flags, NEXT(openat64)(at, path, flags, MODE))
WRAP(int, __openat_2, int at, const char *path, int flags) OPEN(at, flags, NEXT(__openat_2)(at, path, flags))
WRAP(int, __openat64_2, int at, const char *path, int flags) OPEN(at, flags, NEXT(__openat64_2)(at, path, flags))
WRAP(int, creat, const char *path, mode_t mode) OPEN(AT_FDCWD, O_WRONLY, NEXT(creat)(path, mode))
WRAP(int, creat64, const char *path, mode_t mode) OPEN(AT_FDCWD, O_WRONLY, NEXT(creat64)(path, mode))

// The flags that a stdio mode amounts to. O_PATH stands for a read that is not plain.
static int flags_of(const char *mode, bool may_redirect) {
    if (!mode || *mode != 'r' || strchr(mode, '+')) return O_WRONLY;
    if (!may_redirect || mode[strspn(mode, "rbte")]) return O_PATH;
    return strchr(mode, 'e') ? O_CLOEXEC : 0;
}

#define OPEN_STREAM(may_redirect, pass_on)                                              \
    {                                                                                   \
        struct opening opening;                                                         \
        int fd = before_open(&opening, AT_FDCWD, path, flags_of(mode, may_redirect));   \
        FILE *opened = fd < 0 ? NULL : fdopen(fd, mode);                                \
        if (opened) return opened;                                                      \
        if (fd >= 0) SYS(close, fd);                                                    \
        opened = pass_on;                                                               \
        if (opened) after_open(&opening, fileno(opened));                               \
        return opened;                                                                  \
    }

WRAP(FILE *, fopen, const char *path, const char *mode) OPEN_STREAM(true, NEXT(fopen)(path, mode))
WRAP(FILE *, fopen64, const char *path, const char *mode) OPEN_STREAM(true, NEXT(fopen64)(path, mode))
WRAP(FILE *, freopen, const char *path, const char *mode, FILE *old) OPEN_STREAM(false, NEXT(freopen)(path, mode, old))
WRAP(FILE *, freopen64, const char *path, const char *mode, FILE *old)
OPEN_STREAM(false, NEXT(freopen64)(path, mode, old))

WRAP(int, flock, int fd, int operation) {
    int error;
    if (!lock_source(fd, operation, &error)) return NEXT(flock)(fd, operation);
    if (error) errno = error;
    return error ? -1 : 0;
}

static bool about_locks(int command) {
    enum { OFD_GETLK = 36, OFD_SETLKW = 38 };
    return command == F_GETLK || command == F_SETLK || command == F_SETLKW || command == F_SETLEASE ||
           (command >= OFD_GETLK && command <= OFD_SETLKW);
}

#define CONTROL(name)                                               \
    WRAP(int, name, int fd, int command, ...) {                     \
        if (about_locks(command)) turn_back(fd);                    \
        return NEXT(name)(fd, command, LAST_ARGUMENT(long, command)); \
    }

CONTROL(fcntl)
CONTROL(fcntl64)

WRAP(int, lockf, int fd, int command, off_t length) { return turn_back(fd), NEXT(lockf)(fd, command, length); }
WRAP(int, lockf64, int fd, int command, off_t length) { return turn_back(fd), NEXT(lockf64)(fd, command, length); }

WRAP(int, close, int fd) { return trace_reads(fd, 0), closing(fd), NEXT(close)(fd); }

WRAP(int, fclose, FILE *stream) {
    int saved = errno;
    if (stream) trace_reads(fileno(stream), 0), closing(fileno(stream));
    errno = saved;
    return NEXT(fclose)(stream);
}

// close and fcntl are called between fork and exec, and in signal handlers, where dlsym is not safe.
__attribute__((constructor)) static void resolve_early(void) {
    int saved = errno;
    wrap_close(-1);
    wrap_fcntl(-1, F_GETFD, 0L);
    errno = saved;
}
