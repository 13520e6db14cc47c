// Gets the engine to close a file before the job removes it. NFS and libfuse keep a removed file
// that is still open under a hidden name, and its folder then cannot be removed.
#include "board.h"

#include <dirent.h>
#include <linux/futex.h>

#define RELEASE_LIMIT (5 * SECOND)
#define SILENCE_LIMIT (3 * SECOND)  // longer than for an open, since giving up here can make a later call fail
#define HIDDEN_LIMIT (2 * SECOND)  // how long a hidden file may outlast the engine's close

static void await_release(const struct stat *file, size_t index, uint32_t releases) {
    int64_t began = clock_now();
    if (began < LOAD(board->quiet_until) || !ring_post(REMOVING, file->st_dev, file->st_ino, "", 0)) return;
    ADD(board->engine_wake, 1);
    SYS(futex, &board->engine_wake, FUTEX_WAKE, 1);
    uint32_t incarnation = LOAD(board->incarnation);
    while (LOAD(board->source_releases[index]) == releases && LOAD(board->incarnation) == incarnation) {
        int64_t at = clock_now();
        if (engine_silence(at) >= SILENCE_LIMIT) return;
        if (at - began > RELEASE_LIMIT) {
            STORE(board->quiet_until, at + QUIET_TIME);  // a hung source costs one wait, not one for each file
            return;
        }
        SYS(futex, &board->source_releases[index], FUTEX_WAIT, releases, (&(struct timespec){.tv_nsec = SECOND / 10}));
    }
}

// Keeps the engine from opening the file until removal_end, and waits if it may have it open now.
uint32_t *removal_begin(int folder, const char *path) {
    struct stat file;
    if (!board || !path || SYS(newfstatat, folder, path, &file, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(file.st_mode))
        return NULL;
    size_t index = (file.st_ino + 31 * (uint64_t)file.st_dev) % SOURCE_WORDS;
    uint32_t releases = LOAD(board->source_releases[index]);
    if (ADD(board->source_users[index], ONE_REMOVER) % ONE_REMOVER) await_release(&file, index, releases);
    return &board->source_users[index];
}

void removal_end(uint32_t *users) {
    if (users) ADD(*users, -ONE_REMOVER);
}

static bool is_hidden_or_dot(const char *name) {
    return !strcmp(name, ".") || !strcmp(name, "..") || !strncmp(name, ".nfs", 4) || !strncmp(name, ".fuse_hidden", 12);
}

static bool holds_only_hidden_files(int folder, const char *path) {
    long fd = SYS(openat, folder, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), length = 0;
    if (fd < 0) return false;
    _Alignas(struct dirent64) char entries[1024];
    bool only = true;
    while (only && (length = SYS(getdents64, fd, entries, sizeof entries)) > 0)
        for (long at = 0; only && at < length; at += ((struct dirent64 *)(entries + at))->d_reclen)
            only = is_hidden_or_dot(entries + at + __builtin_offsetof(struct dirent64, d_name));
    SYS(close, fd);
    return only && length == 0;
}

// Whether to try again to remove a folder that was not empty. A mount learns of a close in the background,
// so a file that the engine has just closed can still be hidden for a moment. The deadline starts as 0.
bool removal_await_hidden(int folder, const char *path, int64_t *deadline) {
    if (!board) return false;
    if (!*deadline) *deadline = LOAD(board->source_closed_at) + HIDDEN_LIMIT;
    if (clock_now() >= *deadline || !holds_only_hidden_files(folder, path)) return false;
    SYS(nanosleep, (&(struct timespec){.tv_nsec = SECOND / 200}), NULL);
    return true;
}
