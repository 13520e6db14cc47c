// Opens that were answered from a copy: what they stand for, and how they move to the source.
#include "redirect.h"

#include <stdlib.h>
#include <sys/file.h>

bool slot_same_version(const struct stat *status, const struct slot *slot) {
    return status->st_size == slot->size && status->st_mtim.tv_sec * SECOND + status->st_mtim.tv_nsec == slot->modified &&
           status->st_ctim.tv_sec * SECOND + status->st_ctim.tv_nsec == slot->changed;
}

// Records that a descriptor, which has the given status, leads to the copy that the slot describes.
struct open_file *copy_remember(int fd, const struct stat *copy, const char *path, size_t length, const struct slot *slot) {
    struct open_file *file = file_create(fd, path, length);
    if (!file) return NULL;
    file->copy_inode = copy->st_ino, file->copy_written = copy->st_mtim, file->source = *slot;
    file->checked = slot->checked, file->grace_end = clock_now() + GRACE, file->unfollowed = LOAD(board->unfollowed);
    STORE(file->on_copy, true);
    ADD(open_counts.on_copy, 1);
    return file;
}

static char *put_hex(char *out, uint64_t value, int digits) {
    *out++ = '/';
    while (digits--) *out++ = "0123456789abcdef"[value >> 4 * digits & 15];
    *out = 0;
    return out;
}

// Returns a descriptor or minus the error number.
int copy_open_serial(uint64_t serial, int flags) {
    char path[sizeof board->copies + 32];
    size_t length = strnlen(board->copies, sizeof board->copies);
    memcpy(path, board->copies, length);
    put_hex(put_hex(path + length, serial % COPY_FOLDERS, 2), serial, 16);
    return SYS(openat, AT_FDCWD, path, flags);
}

// Returns a descriptor, -ENOENT if the copy is gone or damaged, or another negative number.
int copy_open(const struct name *name, const struct slot *slot, int flags) {
    static uid_t user = -1;
    int fd = copy_open_serial(slot->serial, flags);
    if (fd < 0) return fd;
    struct stat copy;
    bool whole = SYS(fstat, fd, &copy) == 0 && copy.st_mode == COPY_MODE && copy.st_size == slot->size &&
                 (copy.st_uid == user || copy.st_uid == (user = SYS(geteuid, 0)));
    if (whole && copy_remember(fd, &copy, name->text, name->length, slot)) return fd;
    SYS(close, fd);
    return whole ? -EMFILE : -ENOENT;
}

static bool describes(const struct open_file *file, const struct stat *copy) {
    return file && LOAD(file->on_copy) && copy->st_mode == COPY_MODE && file->copy_inode == copy->st_ino &&
           file->source.size == copy->st_size && !memcmp(&file->copy_written, &copy->st_mtim, sizeof copy->st_mtim);
}

// Any of this process's opens of the copy that has the given status.
struct open_file *copy_with_status(const struct stat *status) {
    struct open_file *file;
    for (int cursor = 0; (file = file_next(&cursor));)
        if (describes(file, status)) break;
    return file;
}

// The open_file of a descriptor with the given status, if it leads to a copy. One that came by a way
// that no wrapper saw is given an open_file of its own, if this process has the same copy open.
struct open_file *copy_behind(int fd, const struct stat *status) {
    if (status->st_mode != COPY_MODE) return NULL;
    struct open_file *file = file_at(fd);
    if (describes(file, status)) return file;
    file = copy_with_status(status);
    return file ? copy_remember(fd, status, file->path, file->path_length, &file->source) : NULL;
}

static struct open_file *copy_at(int fd) {
    struct stat status;
    return LOAD(open_counts.on_copy) && !scouting && SYS(fstat, fd, &status) == 0 ? copy_behind(fd, &status) : NULL;
}

// The serial number in the name of the copy that a descriptor leads to, or 0.
uint64_t copy_serial(int fd) {
    KEEP_ERRNO;
    char path[sizeof board->copies + 32] = "";
    if (SYS(readlinkat, AT_FDCWD, fd_path(fd).text, path, sizeof path - 1) < 0 || !strrchr(path, '/')) return 0;
    return strtoull(strrchr(path, '/') + 1, NULL, 16);
}

// A descriptor that came through a socket has no open_file, but the board may still list its copy.
static bool listed_stat(int fd, struct slot *slot) {
    uint64_t serial = copy_serial(fd);
    for (struct slot *other = board->slots; serial && other < board->slots + SLOTS; other++)
        if (other->serial == serial && slot_look_up(other->key, slot) == COPY && slot->serial == serial) return true;
    return false;
}

// Gives the source's attributes if the descriptor, which has the given status, leads to a copy.
bool copy_source_stat(int fd, const struct stat *status, struct slot *slot) {
    if (!board || status->st_mode != COPY_MODE) return false;
    struct open_file *file = copy_behind(fd, status);
    if (file) *slot = file->source;
    return file || listed_stat(fd, slot);
}

// Where the file system records births, a new file that was given a deleted one's inode number shows.
static bool born_later(int fd, const struct slot *slot) {
    struct extended_stat status;
    return SYS(statx, fd, "", AT_EMPTY_PATH | DONT_SYNC, BIRTH_FIELD, &status) == 0 && status.mask & BIRTH_FIELD &&
           status.born.seconds * SECOND + status.born.nanoseconds > slot->changed;
}

// Fails with -ENOENT if the path has come to name another file, whose bytes must not mix with the copy's.
static int open_source_at(const struct slot *slot, int folder, const char *path) {
    int source = SYS(openat, folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (source < 0) return source;
    int failed = SYS(fstat, source, &status);
    if (!failed && S_ISREG(status.st_mode) &&
        (slot_same_version(&status, slot) || (status.st_ino == slot->inode && !modified_has_deleted(slot) && !born_later(source, slot))))
        return source;
    SYS(close, source);
    return failed ? failed : -ENOENT;
}

// Apart from its caller, so that only a missing source costs the stack a path.
__attribute__((noinline)) static int open_renamed_source(const struct slot *slot) {
    struct name name;
    return inherit_name(slot, &name) ? open_source_at(slot, AT_FDCWD, name.text) : -ENOENT;
}

static bool is_missing(int source) { return source == -ENOENT || source == -ENOTDIR; }

// Returns a descriptor or minus the error number. A source that is not found makes the file an orphan.
int source_reopen(struct open_file *file, int folder, const char *path) {
    struct slot slot = file->source;
    uint32_t renames = LOAD(board->renames);
    int source = open_source_at(&slot, folder, path);
    if (is_missing(source)) source = open_renamed_source(&slot);
    file->renames = renames, file->orphaned = is_missing(source);
    return source;
}

// Makes the descriptors and mappings of one open lead to the source, at the same offsets.
static void move_to_source(struct open_file *file, uint64_t serial, int source) {
    KEEP_ERRNO;
    sigset_t signals;
    gate_close(&signals);
    if (LOAD(file->on_copy) && file->source.serial == serial) {
        for (int fd = 0; fd < LOAD(files_end); fd++) {
            struct stat status;
            if (file_at(fd) != file || SYS(fstat, fd, &status) < 0 || !describes(file, &status)) continue;
            SYS(lseek, source, SYS(lseek, fd, 0, SEEK_CUR), SEEK_SET);
            SYS(fcntl, source, F_SETFL, SYS(fcntl, fd, F_GETFL));
            SYS(dup3, source, fd, SYS(fcntl, fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
        }
        if (file->mapped) mappings_move(file, source);
        if (__atomic_exchange_n(&file->on_copy, false, __ATOMIC_ACQ_REL)) ADD(open_counts.on_copy, -1);
    }
    gate_open(&signals);
}

// Whether this process has room for so many more descriptors.
static bool can_duplicate(int fd, int count) {
    if (!count) return true;
    int duplicate = SYS(fcntl, fd, F_DUPFD_CLOEXEC, 0);
    if (duplicate < 0) return false;
    bool room = can_duplicate(fd, count - 1);
    SYS(close, duplicate);
    return room;
}

// Moves an open from its copy to its source, which is looked for at the path. Returns whether it did.
bool copy_leave(struct open_file *file, int folder, const char *path) {
    if (scouting || !files_are_own()) return false;
    uint64_t serial = file->source.serial;
    int source = source_reopen(file, folder, path);
    if (source >= 0 && file->mapped && !can_duplicate(source, MAPPINGS_MOVE_DESCRIPTORS)) SYS(close, source), source = -EMFILE;
    if (source < 0 && !is_missing(source)) changes_retry_move(file, -source);
    if (source < 0) return false;
    move_to_source(file, serial, source);
    SYS(close, source);
    return true;
}

// Moves all of this process's opens of a file. A NULL path stands for the one by which each was made.
void copies_leave_file(uint64_t device, uint64_t inode, int folder, const char *path) {
    struct open_file *file;
    for (int cursor = 0; (LOAD(open_counts.on_copy) || LOAD(overlays_wanted)) && (file = file_next(&cursor));) {
        if (file->source.inode != inode || file->source.device != device) continue;
        if (LOAD(file->on_copy)) copy_leave(file, folder, path ? path : file->path);
        if (file->serving.overlaid) overlays_remove(file, folder, path ? path : file->path);
    }
}

// The file's other opens move too: a later move would close a descriptor, and so drop the process's record locks.
void copies_leave_descriptor(int fd) {
    struct open_file *file = copy_at(fd);
    if (file) copies_leave_file(file->source.device, file->source.inode, AT_FDCWD, NULL);
}

// Keeps the source's lock once its descriptor is closed. A child gets no share in it, since this process could not release that.
static bool hold_lock(struct open_file *file, int source) {
    void *page = sys_map(1, PROT_NONE, MAP_PRIVATE, source);
    if (!page) return false;
    if (SYS(madvise, page, 1, MADV_DONTFORK) < 0) return SYS(munmap, page, 1), false;
    file->locker = SYS(getpid, 0);
    STORE(file->lock, page);
    return true;
}

// Answers a flock on a copy, or returns false if the call is to be passed on.
bool copy_flock(int fd, int operation, int *error) {
    struct open_file *file = copy_at(fd);
    if (!file) {
        // A lock from before the descriptor was moved gives way to this one.
        if ((file = file_of(fd)) && files_are_own()) file_unlock(file);
        if (may_be_served(file) && operation & LOCK_EX) serving_lock(fd);
        if (may_be_served(file)) file->checked = 0;  // a writer may have held the lock
        return false;
    }
    *error = 0;
    bool shared = (operation & ~LOCK_NB) == LOCK_SH;
    if (shared && file->lock && file->locker == SYS(getpid, 0)) return true;
    file_unlock(file);
    if (operation & LOCK_UN) return true;
    if (!shared) return copy_leave(file, AT_FDCWD, file->path), false;
    int source = source_reopen(file, AT_FDCWD, file->path);
    if (source < 0) return false;
    *error = -SYS(flock, source, operation);
    if (!*error) {
        // A writer may have held the lock since the copy was checked.
        struct stat status;
        bool same = SYS(fstat, source, &status) == 0 && slot_same_version(&status, &file->source);
        if (!same || !hold_lock(file, source)) move_to_source(file, file->source.serial, source);
    }
    SYS(close, source);
    return true;
}
