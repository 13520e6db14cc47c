// Wrappers for the calls by which the job changes a file. Each marks the file, so that it is not redirected again.
#include "../redirect/redirect.h"

static void mark_file(const struct stat *facts) {
    mark_inode(facts->st_dev, facts->st_ino);
    turn_back_inode(facts->st_dev, facts->st_ino);
}

// Returns whether the change can reach other paths, as one to a folder or a link does.
static bool changing(int folder, const char *path) {
    if (!board || scouting || !path) return false;
    struct name name;
    struct stat facts;
    if (spell(&name, folder, path)) mark(name.key);
    if (SYS(newfstatat, folder, path, &facts, AT_SYMLINK_NOFOLLOW) < 0) return false;
    bool far_reaching = S_ISDIR(facts.st_mode) || S_ISLNK(facts.st_mode);
    if (S_ISLNK(facts.st_mode) && SYS(newfstatat, folder, path, &facts, 0) < 0) return true;
    if (S_ISREG(facts.st_mode)) mark_file(&facts);
    return far_reaching;
}

void changing_descriptor(int fd) {
    struct stat facts;
    if (!board || scouting) return;
    turn_back(fd);
    if (SYS(fstat, fd, &facts) == 0 && S_ISREG(facts.st_mode)) mark_file(&facts);
}

// The generation rises after the change, so a check that began before it cannot count as fresh.
#define CHANGE(reach, pass_on)                                       \
    {                                                                \
        bool far_reaching = reach;                                   \
        int result = pass_on;                                        \
        if (result == 0 && far_reaching) ADD(board->generation, 1);  \
        return result;                                               \
    }

#define AT(folder, path) changing(folder, path)
#define HERE(path) changing(AT_FDCWD, path)
#define BOTH(a, b) ((int)(a) | (int)(b))
#define OPEN_FILE(fd) (changing_descriptor(fd), false)
#define TIMES(reach) ((void)(reach), false)  // a folder's times do not affect the files in it

// Makes a call that removes a name, once the engine has closed the file that it leads to.
#define REMOVAL(folder, path, call)                                                                         \
    ({                                                                                                      \
        uint32_t *users = scouting ? NULL : begin_removal(folder, path);                                    \
        int64_t deadline = 0;                                                                               \
        int status = call;                                                                                  \
        end_removal(users);                                                                                 \
        while (status < 0 && errno == ENOTEMPTY && await_hidden_files(folder, path, &deadline)) status = call; \
        status;                                                                                             \
    })

WRAP(int, rmdir, const char *path) { return REMOVAL(AT_FDCWD, path, NEXT(rmdir)(path)); }
WRAP(int, unlink, const char *path) CHANGE(HERE(path), REMOVAL(AT_FDCWD, path, NEXT(unlink)(path)))
WRAP(int, remove, const char *path) CHANGE(HERE(path), REMOVAL(AT_FDCWD, path, NEXT(remove)(path)))
WRAP(int, unlinkat, int at, const char *path, int flags)
CHANGE(!(flags & AT_REMOVEDIR) && AT(at, path), REMOVAL(at, path, NEXT(unlinkat)(at, path, flags)))
WRAP(int, rename, const char *from, const char *to)
CHANGE(BOTH(HERE(from), HERE(to)), REMOVAL(AT_FDCWD, to, NEXT(rename)(from, to)))
WRAP(int, renameat, int from_at, const char *from, int to_at, const char *to)
CHANGE(BOTH(AT(from_at, from), AT(to_at, to)), REMOVAL(to_at, to, NEXT(renameat)(from_at, from, to_at, to)))
WRAP(int, renameat2, int from_at, const char *from, int to_at, const char *to, unsigned flags)
CHANGE(BOTH(AT(from_at, from), AT(to_at, to)), REMOVAL(to_at, to, NEXT(renameat2)(from_at, from, to_at, to, flags)))
WRAP(int, link, const char *from, const char *to) CHANGE(HERE(from), NEXT(link)(from, to))
WRAP(int, linkat, int from_at, const char *from, int to_at, const char *to, int flags)
CHANGE(AT(from_at, from), NEXT(linkat)(from_at, from, to_at, to, flags))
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
WRAP(int, utimensat, int at, const char *path, const void *times, int flags)
CHANGE(TIMES(AT(at, path)), NEXT(utimensat)(at, path, times, flags))
WRAP(int, futimens, int fd, const void *times) CHANGE(OPEN_FILE(fd), NEXT(futimens)(fd, times))
