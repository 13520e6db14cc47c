// Wrappers for the calls that open, duplicate, lock and close descriptors.
#include "wrap.h"

#include <stdarg.h>

#define TAKES_MODE(flags) ((flags) & O_CREAT || ((flags) & O_TMPFILE) == O_TMPFILE)

#define LAST_ARGUMENT(type, before)      \
    ({                                   \
        va_list rest;                    \
        va_start(rest, before);          \
        type value = va_arg(rest, type); \
        va_end(rest);                    \
        value;                           \
    })

#define MODE (TAKES_MODE(flags) ? LAST_ARGUMENT(mode_t, flags) : 0)

#define OPEN(folder, flags, pass_on)                                                                   \
    {                                                                                                  \
        struct opening opening;                                                                        \
        bool reading = !((flags) & (O_ACCMODE | O_CREAT | O_TRUNC));                                   \
        if (reading && listing_lacks(folder, path, true)) return errno = ENOENT, -1;                   \
        int fd = redirect_before_open(&opening, folder, path, flags);                                  \
        if (fd >= 0) return fd;                                                                        \
        int64_t began = board ? clock_now() : 0;                                                       \
        redirect_after_open(&opening, fd = pass_on);                                                   \
        if (fd >= 0 && reading) listing_found(folder, path);                                           \
        return fd < 0 && reading ? listing_after_look(folder, path, began, fd) : fd;                   \
    }

WRAP(int, open, const char *path, int flags, ...) OPEN(AT_FDCWD, flags, NEXT(open)(path, flags, MODE))
WRAP(int, open64, const char *path, int flags, ...) OPEN(AT_FDCWD, flags, NEXT(open64)(path, flags, MODE))
WRAP(int, __open_2, const char *path, int flags) OPEN(AT_FDCWD, flags, NEXT(__open_2)(path, flags))
WRAP(int, __open64_2, const char *path, int flags) OPEN(AT_FDCWD, flags, NEXT(__open64_2)(path, flags))
WRAP(int, openat, int at, const char *path, int flags, ...) OPEN(at, flags, NEXT(openat)(at, path, flags, MODE))
WRAP(int, openat64, int at, const char *path, int flags, ...) OPEN(at, flags, NEXT(openat64)(at, path, flags, MODE))
WRAP(int, __openat_2, int at, const char *path, int flags) OPEN(at, flags, NEXT(__openat_2)(at, path, flags))
WRAP(int, __openat64_2, int at, const char *path, int flags) OPEN(at, flags, NEXT(__openat64_2)(at, path, flags))
WRAP(int, creat, const char *path, mode_t mode) OPEN(AT_FDCWD, O_WRONLY | O_TRUNC, NEXT(creat)(path, mode))
WRAP(int, creat64, const char *path, mode_t mode) OPEN(AT_FDCWD, O_WRONLY | O_TRUNC, NEXT(creat64)(path, mode))

WRAP(int, flock, int fd, int operation) {
    int error;
    if (!copy_flock(fd, operation, &error)) return NEXT(flock)(fd, operation);
    if (error) errno = error;
    return error ? -1 : 0;
}

static bool about_locks(int command) {
    enum { OFD_GETLK = 36, OFD_SETLKW = 38 };
    return command == F_GETLK || command == F_SETLK || command == F_SETLKW || command == F_SETLEASE ||
           (command >= OFD_GETLK && command <= OFD_SETLKW);
}

static void before_record_lock(int fd) {
    copies_leave_descriptor(fd);
    serving_lock(fd);
}

// The gate keeps the original from being moved to its source before the duplicate is in the table.
#define DUPLICATE(pass_on)                              \
    {                                                   \
        bool guarded = LOAD(files_end);                 \
        if (guarded) gate_enter();                      \
        int duplicate = pass_on;                        \
        if (guarded) file_duplicated(fd, duplicate);    \
        if (guarded) gate_leave();                      \
        if (duplicate != fd) trace_reads(duplicate, 0); \
        return duplicate;                               \
    }

WRAP(int, dup, int fd) DUPLICATE(NEXT(dup)(fd))
WRAP(int, dup2, int fd, int to) DUPLICATE(NEXT(dup2)(fd, to))
WRAP(int, dup3, int fd, int to, int flags) DUPLICATE(NEXT(dup3)(fd, to, flags))

// Before glibc 2.28 there is no fcntl64.
#define CONTROL(name)                                                                                   \
    WRAP(int, name, int fd, int command, ...) {                                                         \
        __auto_type control = NEXT(name) ? NEXT(name) : NEXT(fcntl);                                    \
        long argument = LAST_ARGUMENT(long, command);                                                   \
        if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) DUPLICATE(control(fd, command, argument)) \
        if (about_locks(command)) before_record_lock(fd);                                               \
        return control(fd, command, argument);                                                          \
    }

CONTROL(fcntl)
CONTROL(fcntl64)

WRAP(int, lockf, int fd, int command, off_t length) { return before_record_lock(fd), NEXT(lockf)(fd, command, length); }
WRAP(int, lockf64, int fd, int command, off_t length) { return before_record_lock(fd), NEXT(lockf64)(fd, command, length); }

WRAP(int, close, int fd) { return trace_reads(fd, 0), file_closing(fd), NEXT(close)(fd); }

WRAP(int, close_range, unsigned first, unsigned last, int flags) {
    for (unsigned fd = first; !flags && fd <= last && fd < (unsigned)LOAD(files_end); fd++) file_closing(fd);
    return NEXT_OR_SYS(close_range, first, last, flags);
}
