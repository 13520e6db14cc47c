// Keeps what is open on a copy true to its source, when the job or someone else changes that.
#include "redirect.h"

#define RETRY_PAUSE (SECOND / 10)

uint32_t changes_seen;  // it is kept behind the board's count while a move is overdue

static int64_t retry_at;        // when to try overdue moves again, or 0 if there is none
static uint32_t changes_tried;  // the board's count at the last review

// Records as modified a regular file that the job is about to change, and moves this process's opens of it to the source.
// The path is the one to open it by, since the folder through which they were made may have been renamed.
void changes_record(int folder, const char *path, const struct stat *status) {
    modified_add_file(path, status);
    copies_leave_file(status->st_dev, status->st_ino, folder, path);
    changes_notice();
}

static void record_open_file(int fd, const char *path, const struct stat *status) {
    char found[PATH_MAX];
    if (!path) {
        long length = SYS(readlinkat, AT_FDCWD, fd_path(fd).text, found, sizeof found - 1);
        found[length > 0 ? length : 0] = 0;
    }
    changes_record(AT_FDCWD, path ? path : found, status);
}

// As changes_record, for a file that is open. The path, which is absolute, may be NULL.
void changes_record_descriptor(int fd, const char *path) {
    struct stat status;
    if (!board || scouting) return;
    if (!path) copies_leave_descriptor(fd);
    if (SYS(fstat, fd, &status) == 0 && S_ISREG(status.st_mode)) record_open_file(fd, path, &status);
}

// Records as modified a descriptor's file, which has the given status, if the descriptor can write it.
void changes_record_writable(int fd, const struct stat *status) {
    long flags = S_ISREG(status->st_mode) ? SYS(fcntl, fd, F_GETFL) : -1;
    if (flags >= 0 && (flags & O_ACCMODE) != O_RDONLY) record_open_file(fd, NULL, status);
}

static void record_if_shared(const struct maps_entry *entry, void *unused) {
    (void)unused;
    struct stat status;
    if (entry->shared && entry->protection & PROT_WRITE && entry->start != (uintptr_t)board && entry->path[0] == '/' &&
        SYS(newfstatat, AT_FDCWD, entry->path, &status, 0) == 0 && S_ISREG(status.st_mode))
        changes_record(AT_FDCWD, entry->path, &status);
}

// Records as modified the files that this process can write through a mapping.
void changes_record_mappings(void) { maps_each(record_if_shared, NULL); }

static bool follows_source(const struct open_file *file) { return LOAD(file->on_copy) && !is_orphan(file); }

// Compares the source with the copy, and moves to it if they differ. Returns whether it moved.
static bool recheck(struct open_file *file) {
    struct stat status;
    int64_t began = clock_now();
    uint32_t unfollowed = LOAD(board->unfollowed);
    long failed = SYS(newfstatat, AT_FDCWD, file->path, &status, 0);
    if (!failed && !slot_same_version(&status, &file->source) && copy_leave(file, AT_FDCWD, file->path)) return true;
    file->checked = began, file->grace_end = clock_now() + GRACE, file->unfollowed = unfollowed;
    return false;
}

static bool may_be_changed_by_child(const struct open_file *file) { return file->unfollowed != LOAD(board->unfollowed); }

// A reader that has met the end before and tries again is waiting for more, and gets no grace.
static bool trusted(const struct open_file *file) {
    int64_t at = clock_now();
    return at - file->checked <= file->source.trust * (SECOND / 1000) || (!file->ended && at < file->grace_end);
}

void changes_review(void) {
    KEEP_ERRNO;
    if (scouting || !files_are_own()) return;
    uint32_t changes = LOAD(board->changes);
    STORE(retry_at, 0);
    struct open_file *file;
    for (int cursor = 0; (file = file_next(&cursor));) {
        if (!follows_source(file)) continue;
        if (file->overdue || modified_has(file->path, &file->source)) {
            copy_leave(file, AT_FDCWD, file->path);
        } else if ((file->mapped || file->streamed) && may_be_changed_by_child(file)) {
            recheck(file);  // only a bare descriptor's next use is sure to be seen
        }
    }
    STORE(changes_tried, changes);
    STORE(changes_seen, LOAD(retry_at) ? changes - 1 : changes);
}

void changes_review_if_due(void) {
    if (LOAD(board->changes) != LOAD(changes_tried) || clock_now() >= LOAD(retry_at)) changes_review();
}

// Has a failed move tried again. A lack of descriptors shows at once, but any other failure may cost a round trip.
void changes_retry_move(struct open_file *file, int error) {
    file->overdue = true;
    STORE(retry_at, clock_now() + (error == EMFILE ? 0 : RETRY_PAUSE));
    STORE(changes_seen, LOAD(board->changes) - 1);
}

static bool passes_end(const struct open_file *file, int fd, int64_t offset, size_t length) {
    if (offset == OWN_OFFSET) offset = SYS(lseek, fd, 0, SEEK_CUR);
    return offset >= 0 && (offset > file->source.size || length > (uint64_t)(file->source.size - offset));
}

void recheck_before_read(struct open_file *file, int fd, int64_t offset, size_t length) {
    changes_notice();
    if (follows_source(file) && (may_be_changed_by_child(file) || (!trusted(file) && passes_end(file, fd, offset, length))))
        recheck(file);
}

// Returns whether the file is now open on its source.
bool recheck_before_stat(struct open_file *file) {
    if (scouting) return false;
    changes_notice();
    if (follows_source(file) && (may_be_changed_by_child(file) || !trusted(file))) recheck(file);
    return !LOAD(file->on_copy);
}
