// Wrappers for the calls that ask about a file. One round trip for a stat would undo a copy's gain.
#include "../redirect/redirect.h"

#include <sys/sysmacros.h>

// The kernel's struct statx, which old C libraries do not declare.
struct moment {
    int64_t seconds;
    uint32_t nanoseconds, unused;
};

struct extended {
    uint32_t mask, block_size;
    uint64_t attributes;
    uint32_t links, user, group;
    uint16_t mode, unused;
    uint64_t inode, size, blocks, attributes_mask;
    struct moment accessed, born, changed, modified;
    uint32_t special_major, special_minor, device_major, device_minor;
    uint64_t more[14];
};

enum { BASIC_FIELDS = 0x7ff, FORCE_SYNC = 0x2000 };

static struct timespec timespec_of(int64_t t) {
    int64_t rest = (t % SECOND + SECOND) % SECOND;
    return (struct timespec){(t - rest) / SECOND, rest};
}

static struct moment moment_of(int64_t t) { return (struct moment){timespec_of(t).tv_sec, timespec_of(t).tv_nsec, 0}; }

static int fill(struct stat *out, const struct slot *s) {
    *out = (struct stat){
        .st_dev = s->device, .st_ino = s->inode, .st_nlink = s->links, .st_mode = s->mode, .st_uid = s->user,
        .st_gid = s->group, .st_size = s->size, .st_blksize = s->block_size, .st_blocks = s->blocks,
        .st_atim = timespec_of(s->accessed), .st_mtim = timespec_of(s->modified), .st_ctim = timespec_of(s->changed),
    };
    return 0;
}

static int fill_extended(struct extended *out, const struct slot *s) {
    *out = (struct extended){
        .mask = BASIC_FIELDS, .block_size = s->block_size, .links = s->links, .user = s->user, .group = s->group,
        .mode = s->mode, .inode = s->inode, .size = s->size, .blocks = s->blocks, .accessed = moment_of(s->accessed),
        .changed = moment_of(s->changed), .modified = moment_of(s->modified), .device_major = major(s->device),
        .device_minor = minor(s->device),
    };
    return 0;
}

static int as_source(int result, int fd, struct stat *out) {
    struct slot slot;
    return result == 0 && source_facts(fd, out, &slot) ? fill(out, &slot) : result;
}

static bool of_descriptor(const char *path, int flags) { return flags & AT_EMPTY_PATH && (!path || !*path); }

#define STAT(folder, flags, pass_on)                                                                   \
    {                                                                                                  \
        struct slot slot;                                                                              \
        if (of_descriptor(path, flags)) return as_source(pass_on, folder, out);                        \
        return out && known_facts(folder, path, !((flags) & AT_SYMLINK_NOFOLLOW), &slot) ? fill(out, &slot) : pass_on; \
    }

// Programs built before glibc 2.33 call the __x forms, which take a version first. A newer glibc
// hides those from dlsym, and then the plain call does the same.
static int plain_stat(int folder, const char *path, struct stat *out, int flags) {
    long result = SYS(newfstatat, folder, path, out, flags);
    if (result < 0) errno = -result;
    return result < 0 ? -1 : 0;
}

#define OLD(name, folder, path, flags, ...) (NEXT(name) ? NEXT(name)(__VA_ARGS__) : plain_stat(folder, path, out, flags))

#define PATH_STAT(name, old, flags)                                                                       \
    WRAP(int, name, const char *path, struct stat *out) STAT(AT_FDCWD, flags, NEXT(name)(path, out))       \
    WRAP(int, old, int version, const char *path, struct stat *out)                                       \
    STAT(AT_FDCWD, flags, OLD(old, AT_FDCWD, path, flags, version, path, out))

#define FOLDER_STAT(name, old)                                                         \
    WRAP(int, name, int at, const char *path, struct stat *out, int flags)             \
    STAT(at, flags, NEXT(name)(at, path, out, flags))                                  \
    WRAP(int, old, int version, int at, const char *path, struct stat *out, int flags) \
    STAT(at, flags, OLD(old, at, path, flags, version, at, path, out, flags))

#define DESCRIPTOR_STAT(name, old)                                                              \
    WRAP(int, name, int fd, struct stat *out) { return as_source(NEXT(name)(fd, out), fd, out); } \
    WRAP(int, old, int version, int fd, struct stat *out) {                                     \
        return as_source(OLD(old, fd, "", AT_EMPTY_PATH, version, fd, out), fd, out);           \
    }

PATH_STAT(stat, __xstat, 0)
PATH_STAT(stat64, __xstat64, 0)
PATH_STAT(lstat, __lxstat, AT_SYMLINK_NOFOLLOW)
PATH_STAT(lstat64, __lxstat64, AT_SYMLINK_NOFOLLOW)
FOLDER_STAT(fstatat, __fxstatat)
FOLDER_STAT(fstatat64, __fxstatat64)
DESCRIPTOR_STAT(fstat, __fxstat)
DESCRIPTOR_STAT(fstat64, __fxstat64)

WRAP(int, statx, int at, const char *path, int flags, unsigned fields, struct extended *out) {
    struct slot slot;
    struct stat copy;
    bool plain = out && !(fields & ~BASIC_FIELDS) && !(flags & FORCE_SYNC);
    if (plain && known_facts(at, path, !(flags & AT_SYMLINK_NOFOLLOW), &slot)) return fill_extended(out, &slot);
    if (!NEXT(statx)) return errno = ENOSYS, -1;
    int result = NEXT(statx)(at, path, flags, fields, out);
    if (result == 0 && of_descriptor(path, flags) && out->mode == COPY_MODE && SYS(fstat, at, &copy) == 0 &&
        source_facts(at, &copy, &slot))
        return fill_extended(out, &slot);
    return result;
}

// The engine has read the file with this user's rights, so it exists and is readable.
static bool readable(int folder, const char *path, int mode) {
    struct slot slot;
    return !(mode & ~R_OK) && known_facts(folder, path, true, &slot);
}

WRAP(int, access, const char *path, int mode) { return readable(AT_FDCWD, path, mode) ? 0 : NEXT(access)(path, mode); }

WRAP(int, faccessat, int at, const char *path, int mode, int flags) {
    return !(flags & ~AT_EACCESS) && readable(at, path, mode) ? 0 : NEXT(faccessat)(at, path, mode, flags);
}
