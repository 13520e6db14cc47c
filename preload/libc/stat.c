// Wrappers for the calls that ask about a file. One round trip for a stat would undo a copy's gain.
#include "wrap.h"

#include <sys/sysmacros.h>

static struct timespec timespec_of(int64_t t) {
    int64_t rest = (t % SECOND + SECOND) % SECOND;
    return (struct timespec){(t - rest) / SECOND, rest};
}

static struct statx_time statx_time_of(int64_t t) { return (struct statx_time){timespec_of(t).tv_sec, timespec_of(t).tv_nsec, 0}; }

static int fill(struct stat *out, const struct slot *s) {
    *out = (struct stat){
        .st_dev = s->device, .st_ino = s->inode, .st_nlink = s->links, .st_mode = s->mode, .st_uid = s->user,
        .st_gid = s->group, .st_size = s->size, .st_blksize = s->block_size, .st_blocks = s->blocks,
        .st_atim = timespec_of(s->accessed), .st_mtim = timespec_of(s->modified), .st_ctim = timespec_of(s->changed),
    };
    return 0;
}

static int fill_extended(struct extended_stat *out, const struct slot *s) {
    *out = (struct extended_stat){
        .mask = BASIC_FIELDS, .block_size = s->block_size, .links = s->links, .user = s->user, .group = s->group,
        .mode = s->mode, .inode = s->inode, .size = s->size, .blocks = s->blocks, .accessed = statx_time_of(s->accessed),
        .changed = statx_time_of(s->changed), .modified = statx_time_of(s->modified), .device_major = major(s->device),
        .device_minor = minor(s->device),
    };
    return 0;
}

#define CALLER __builtin_return_address(0)

// dladdr is slow, so its answer is kept for each place that calls.
static bool in_cufile(const void *caller) {
    static uintptr_t answers[64];
    uintptr_t *known = &answers[(uintptr_t)caller % 61], answer = LOAD(*known);
    if (answer >> 1 != (uintptr_t)caller) {
        Dl_info place;
        answer = (uintptr_t)caller << 1 | (dladdr(caller, &place) && place.dli_fname && strstr(place.dli_fname, "libcufile"));
        STORE(*known, answer);
    }
    return answer & 1;
}

// Whoever reads from the disk itself finds it by the device number, and must be told the copy's.
// No open with O_DIRECT is redirected, so such a descriptor was opened on the copy on purpose.
static bool wants_real_file(int fd, const void *caller) {
    return in_cufile(caller) || (!file_at(fd) && SYS(fcntl, fd, F_GETFL) & O_DIRECT);
}

// Takes a descriptor's real status. If that is a copy's, it gives the source's attributes in the slot
// and returns true, unless the source has changed: then the descriptor moves, and the status is the source's.
static bool stands_in(int fd, struct stat *status, struct slot *slot, const void *caller) {
    if (!board || wants_real_file(fd, caller)) return false;
    struct open_file *file = copy_behind(fd, status);
    if (file && recheck_before_stat(file)) SYS(fstat, fd, status);
    return copy_source_stat(fd, status, slot);
}

static int as_source(int result, int fd, struct stat *out, const void *caller) {
    struct slot slot;
    if (result != 0) return result;
    if (out->st_mode == COPY_MODE) return stands_in(fd, out, &slot, caller) ? fill(out, &slot) : 0;
    struct open_file *file = file_of(fd);
    if (file) usage_set_size(&file->usage, S_ISREG(out->st_mode) ? out->st_size : 0);
    return 0;
}

static bool of_descriptor(const char *path, int flags) { return flags & AT_EMPTY_PATH && (!path || !*path); }

// A call that no slot answers.
#define LOOK(folder, pass_on)                                                                        \
    (listing_lacks(folder, path, false) ? (errno = ENOENT, -1) : ({                                  \
        int64_t began = board ? clock_now() : 0;                                                     \
        listing_after_look(folder, path, began, pass_on);                                            \
    }))

#define STAT(folder, flags, pass_on)                                                                                     \
    {                                                                                                                    \
        struct slot slot;                                                                                                \
        if (of_descriptor(path, flags)) return as_source(pass_on, folder, out, CALLER);                                  \
        return out && redirect_stat(folder, path, !((flags) & AT_SYMLINK_NOFOLLOW), &slot) ? fill(out, &slot) : LOOK(folder, pass_on); \
    }

// Programs built before glibc 2.33 call the __x forms, which take a version first. A newer glibc hides those
// from dlsym, and an older one has only those. The system call does the same as whichever form is missing.
static int plain_stat(int folder, const char *path, struct stat *out, int flags) {
    return as_libc(SYS(newfstatat, folder, path, out, flags));
}

#define OLD(name, folder, path, flags, ...) (NEXT(name) ? NEXT(name)(__VA_ARGS__) : plain_stat(folder, path, out, flags))

#define PATH_STAT(name, old, flags)                                                                  \
    WRAP(int, name, const char *path, struct stat *out)                                              \
    STAT(AT_FDCWD, flags, OLD(name, AT_FDCWD, path, flags, path, out))                               \
    WRAP(int, old, int version, const char *path, struct stat *out)                                  \
    STAT(AT_FDCWD, flags, OLD(old, AT_FDCWD, path, flags, version, path, out))

#define FOLDER_STAT(name, old)                                                         \
    WRAP(int, name, int at, const char *path, struct stat *out, int flags)             \
    STAT(at, flags, OLD(name, at, path, flags, at, path, out, flags))                  \
    WRAP(int, old, int version, int at, const char *path, struct stat *out, int flags) \
    STAT(at, flags, OLD(old, at, path, flags, version, at, path, out, flags))

#define DESCRIPTOR_STAT(name, old)                                                                        \
    WRAP(int, name, int fd, struct stat *out) {                                                           \
        return as_source(OLD(name, fd, "", AT_EMPTY_PATH, fd, out), fd, out, CALLER);                     \
    }                                                                                                     \
    WRAP(int, old, int version, int fd, struct stat *out) {                                               \
        return as_source(OLD(old, fd, "", AT_EMPTY_PATH, version, fd, out), fd, out, CALLER);             \
    }

PATH_STAT(stat, __xstat, 0)
PATH_STAT(stat64, __xstat64, 0)
PATH_STAT(lstat, __lxstat, AT_SYMLINK_NOFOLLOW)
PATH_STAT(lstat64, __lxstat64, AT_SYMLINK_NOFOLLOW)
FOLDER_STAT(fstatat, __fxstatat)
FOLDER_STAT(fstatat64, __fxstatat64)
DESCRIPTOR_STAT(fstat, __fxstat)
DESCRIPTOR_STAT(fstat64, __fxstat64)

WRAP(int, statx, int at, const char *path, int flags, unsigned fields, struct extended_stat *out) {
    struct slot slot;
    struct stat copy;
    bool plain = out && !(fields & ~BASIC_FIELDS) && !(flags & FORCE_SYNC);
    if (plain && redirect_stat(at, path, !(flags & AT_SYMLINK_NOFOLLOW), &slot)) return fill_extended(out, &slot);
    if (!NEXT(statx)) return errno = ENOSYS, -1;
    if (!of_descriptor(path, flags) && !(flags & FORCE_SYNC)) return LOOK(at, NEXT(statx)(at, path, flags, fields, out));
    int result = NEXT(statx)(at, path, flags, fields, out);
    if (result != 0 || !of_descriptor(path, flags) || out->mode != COPY_MODE || SYS(fstat, at, &copy) < 0) return result;
    if (stands_in(at, &copy, &slot, CALLER)) return fill_extended(out, &slot);
    return copy.st_mode == COPY_MODE ? 0 : NEXT(statx)(at, path, flags, fields, out);
}

// The engine has read the file with this user's rights, so it exists and is readable.
static bool readable(int folder, const char *path, int mode) {
    struct slot slot;
    return !(mode & ~R_OK) && redirect_stat(folder, path, true, &slot);
}

WRAP(int, access, const char *path, int mode) { return readable(AT_FDCWD, path, mode) ? 0 : LOOK(AT_FDCWD, NEXT(access)(path, mode)); }

WRAP(int, faccessat, int at, const char *path, int mode, int flags) {
    return !(flags & ~AT_EACCESS) && readable(at, path, mode) ? 0 : LOOK(at, NEXT(faccessat)(at, path, mode, flags));
}
