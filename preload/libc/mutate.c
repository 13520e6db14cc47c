// Wrappers for the calls by which the job changes a file. Each records it as modified, so that it is not redirected again.
#include "wrap.h"

#define EXCHANGE 2  // RENAME_EXCHANGE

// What is left to do once a change has been made.
struct change {
    bool far_reaching;  // it can affect other paths, as one to a folder or a link does
    bool deletes;       // it takes the last name of the regular file that has this status
    struct stat status;
};

static struct change changing(int folder, const char *path, bool takes_name) {
    struct change change = {0};
    struct name name;
    struct stat *status = &change.status;
    if (!board || scouting || !path) return change;
    if (path_normalize(&name, folder, path)) modified_add(name.key);
    if (SYS(newfstatat, folder, path, status, AT_SYMLINK_NOFOLLOW) < 0) return change;
    change.far_reaching = S_ISDIR(status->st_mode) || S_ISLNK(status->st_mode);
    change.deletes = takes_name && S_ISREG(status->st_mode) && status->st_nlink <= 1;
    if (S_ISLNK(status->st_mode) && SYS(newfstatat, folder, path, status, 0) < 0) return change;
    if (S_ISREG(status->st_mode)) changes_record(folder, path, status);
    return change;
}

// Records a change to the file at a path, if there is one. A write through a link changes no path's meaning.
void changes_before_write(int folder, const char *path) {
    changing(folder, path, false);
    listing_changed(folder, path);
}

// The generation rises after the change, so a check that began before it cannot count as fresh.
static int changed(const struct change *change, int result) {
    if (result == 0 && change->far_reaching) ADD(board->generation, 1);
    if (result == 0 && change->deletes) modified_add_deleted(&change->status);
    return result;
}

// Takes the result of a call that makes or removes a name.
static int named(int folder, const char *path, int result) {
    if (result == 0) listing_changed(folder, path);
    return result;
}

// Takes the result of a rename that has given this path to what the change describes.
static int arrived(const struct change *change, int folder, const char *path, int result) {
    if (result != 0 || !board || scouting) return result;
    if (!change->far_reaching) inherit_offer_name(&change->status, folder, path);
    ADD(board->renames, 1);
    ADD(board->changes, 1);
    return result;
}

#define CHANGE(before, pass_on)           \
    {                                     \
        struct change change = before;    \
        return changed(&change, pass_on); \
    }

#define NOTHING ((struct change){0})
#define AT(folder, path) changing(folder, path, false)
#define HERE(path) AT(AT_FDCWD, path)
#define UNLINKING(folder, path) changing(folder, path, true)
#define OPEN_FILE(fd) (changes_record_descriptor(fd, NULL), NOTHING)
#define TIMES(before) ((void)(before), NOTHING)  // a folder's times do not affect the files in it

// Makes a call that removes a name, once the engine has closed the file that it leads to.
#define REMOVAL(folder, path, call)                                                                              \
    ({                                                                                                           \
        uint32_t *users = scouting ? NULL : removal_begin(folder, path);                                         \
        int64_t deadline = 0;                                                                                    \
        int status = call;                                                                                       \
        removal_end(users);                                                                                      \
        while (status < 0 && errno == ENOTEMPTY && removal_await_hidden(folder, path, &deadline)) status = call; \
        named(folder, path, status);                                                                             \
    })

#define RENAME(from_at, from, to_at, to, exchange, call)                                                        \
    {                                                                                                           \
        struct change moved = changing(from_at, from, false), replaced = changing(to_at, to, !(exchange));      \
        replaced.deletes &= replaced.status.st_ino != moved.status.st_ino;                                      \
        int result = arrived(&moved, to_at, to, named(from_at, from, REMOVAL(to_at, to, call)));                \
        if (exchange) arrived(&replaced, from_at, from, result);                                                \
        return changed(&moved, changed(&replaced, result));                                                     \
    }

WRAP(int, rmdir, const char *path) { return REMOVAL(AT_FDCWD, path, NEXT(rmdir)(path)); }
WRAP(int, unlink, const char *path) CHANGE(UNLINKING(AT_FDCWD, path), REMOVAL(AT_FDCWD, path, NEXT(unlink)(path)))
WRAP(int, remove, const char *path) CHANGE(UNLINKING(AT_FDCWD, path), REMOVAL(AT_FDCWD, path, NEXT(remove)(path)))
WRAP(int, unlinkat, int at, const char *path, int flags)
CHANGE(flags & AT_REMOVEDIR ? NOTHING : UNLINKING(at, path), REMOVAL(at, path, NEXT(unlinkat)(at, path, flags)))
WRAP(int, rename, const char *from, const char *to)
RENAME(AT_FDCWD, from, AT_FDCWD, to, false, NEXT(rename)(from, to))
WRAP(int, renameat, int from_at, const char *from, int to_at, const char *to)
RENAME(from_at, from, to_at, to, false, NEXT(renameat)(from_at, from, to_at, to))
WRAP(int, renameat2, int from_at, const char *from, int to_at, const char *to, unsigned flags)
RENAME(from_at, from, to_at, to, flags & EXCHANGE, NEXT_OR_SYS(renameat2, from_at, from, to_at, to, flags))
WRAP(int, link, const char *from, const char *to) CHANGE(HERE(from), named(AT_FDCWD, to, NEXT(link)(from, to)))
WRAP(int, linkat, int from_at, const char *from, int to_at, const char *to, int flags)
CHANGE(AT(from_at, from), named(to_at, to, NEXT(linkat)(from_at, from, to_at, to, flags)))
WRAP(int, truncate, const char *path, off_t size) CHANGE(HERE(path), NEXT(truncate)(path, size))
WRAP(int, truncate64, const char *path, off_t size) CHANGE(HERE(path), NEXT(truncate64)(path, size))
WRAP(int, chmod, const char *path, mode_t mode) CHANGE(HERE(path), NEXT(chmod)(path, mode))
WRAP(int, fchmodat, int at, const char *path, mode_t mode, int flags)
CHANGE(AT(at, path), NEXT(fchmodat)(at, path, mode, flags))
WRAP(int, fchmod, int fd, mode_t mode) CHANGE(OPEN_FILE(fd), NEXT(fchmod)(fd, mode))
WRAP(int, chown, const char *path, uid_t user, gid_t group) CHANGE(HERE(path), NEXT(chown)(path, user, group))
WRAP(int, lchown, const char *path, uid_t user, gid_t group) CHANGE(HERE(path), NEXT(lchown)(path, user, group))
WRAP(int, fchownat, int at, const char *path, uid_t user, gid_t group, int flags)
CHANGE(AT(at, path), NEXT(fchownat)(at, path, user, group, flags))
WRAP(int, fchown, int fd, uid_t user, gid_t group) CHANGE(OPEN_FILE(fd), NEXT(fchown)(fd, user, group))
WRAP(int, utime, const char *path, const void *times) CHANGE(TIMES(HERE(path)), NEXT(utime)(path, times))
WRAP(int, utimes, const char *path, const void *times) CHANGE(TIMES(HERE(path)), NEXT(utimes)(path, times))
WRAP(int, lutimes, const char *path, const void *times) CHANGE(TIMES(HERE(path)), NEXT(lutimes)(path, times))
WRAP(int, utimensat, int at, const char *path, const void *times, int flags)
CHANGE(TIMES(AT(at, path)), NEXT(utimensat)(at, path, times, flags))
WRAP(int, futimes, int fd, const void *times) CHANGE(OPEN_FILE(fd), NEXT(futimes)(fd, times))
WRAP(int, futimens, int fd, const void *times) CHANGE(OPEN_FILE(fd), NEXT(futimens)(fd, times))
