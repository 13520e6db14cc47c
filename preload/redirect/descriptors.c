// Descriptors that were answered from a copy: what they stand for, and how they go back to the source.
//
// Descriptors are closed and duplicated in ways that no wrapper sees, so a record is never trusted
// for its number alone, only when the descriptor still leads to the very copy that it describes.
#include "redirect.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

#define DESCRIPTOR_LIMIT 65536  // opens that get a higher number go to the source
#define DUPLICATE_RANGE 256

struct record {
    uint64_t inode;
    struct timespec written;
    void *lock;  // a mapping of the source that keeps a shared flock alive without a descriptor
    struct slot source;
    char path[NAME_LIMIT + 1];
};

static struct record *records[DESCRIPTOR_LIMIT];
static int record_end;
static pid_t own_pid;  // differs from getpid() in the child of a vfork, which shares this memory

static void note_pid(void) { own_pid = SYS(getpid, 0); }

__attribute__((constructor)) static void follow_forks(void) {
    note_pid();
    pthread_atfork(NULL, NULL, note_pid);
}

static void unlock(struct record *record) {
    void *lock = __atomic_exchange_n(&record->lock, NULL, __ATOMIC_ACQ_REL);
    if (lock) SYS(munmap, lock, 1);
}

static bool remember(int fd, const struct stat *copy, const struct name *name, const struct slot *slot) {
    if (fd >= DESCRIPTOR_LIMIT || SYS(getpid, 0) != own_pid) return false;
    struct record *record = records[fd];
    if (!record) record = map(sizeof *record, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (!record) return false;
    unlock(record);
    record->inode = copy->st_ino, record->written = copy->st_mtim, record->source = *slot;
    memcpy(record->path, name->text, name->length + 1);
    STORE(records[fd], record);
    for (int end = LOAD(record_end); end <= fd;)
        if (__atomic_compare_exchange_n(&record_end, &end, fd + 1, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) break;
    return true;
}

static char *put_hex(char *out, uint64_t value, int digits) {
    *out++ = '/';
    while (digits--) *out++ = "0123456789abcdef"[value >> 4 * digits & 15];
    *out = 0;
    return out;
}

// Returns a descriptor, -ENOENT if the copy is gone or damaged, or another negative number.
int open_copy(const struct name *name, const struct slot *slot, int flags) {
    char path[sizeof board->copies + 32];
    size_t length = strnlen(board->copies, sizeof board->copies);
    memcpy(path, board->copies, length);
    put_hex(put_hex(path + length, slot->serial % COPY_FOLDERS, 2), slot->serial, 16);
    int fd = SYS(openat, AT_FDCWD, path, flags);
    if (fd < 0) return fd;
    struct stat copy;
    bool whole = SYS(fstat, fd, &copy) == 0 && copy.st_mode == COPY_MODE && copy.st_size == slot->size &&
                 copy.st_uid == SYS(geteuid, 0);
    if (whole && remember(fd, &copy, name, slot)) return fd;
    SYS(close, fd);
    return whole ? -EMFILE : -ENOENT;
}

static bool describes(const struct record *record, const struct stat *copy) {
    return record && record->inode == copy->st_ino && record->source.size == copy->st_size &&
           !memcmp(&record->written, &copy->st_mtim, sizeof record->written);
}

static struct record *record_of(int fd, const struct stat *copy) {
    if (copy->st_mode != COPY_MODE) return NULL;
    if (fd < DESCRIPTOR_LIMIT && describes(LOAD(records[fd]), copy)) return records[fd];
    for (int other = 0; other < LOAD(record_end); other++)
        if (describes(LOAD(records[other]), copy)) return records[other];
    return NULL;
}

static struct record *record_at(int fd) {
    struct stat copy;
    return LOAD(record_end) && SYS(fstat, fd, &copy) == 0 ? record_of(fd, &copy) : NULL;
}

// A descriptor that was inherited through exec has no record, but the board may still list its copy.
static bool inherited_facts(int fd, struct slot *slot) {
    char link[32], path[sizeof board->copies + 32] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (SYS(readlinkat, AT_FDCWD, link, path, sizeof path - 1) < 0 || !strrchr(path, '/')) return false;
    uint64_t serial = strtoull(strrchr(path, '/') + 1, NULL, 16);
    for (struct slot *other = board->slots; serial && other < board->slots + SLOTS; other++)
        if (other->serial == serial && look_up(other->key, slot) == COPY && slot->serial == serial) return true;
    return false;
}

bool source_facts(int fd, const struct stat *copy, struct slot *slot) {
    if (!board || copy->st_mode != COPY_MODE) return false;
    struct record *record = record_of(fd, copy);
    if (record) *slot = record->source;
    return record || inherited_facts(fd, slot);
}

static void replace(int fd, int source) {
    SYS(lseek, source, SYS(lseek, fd, 0, SEEK_CUR), SEEK_SET);
    SYS(dup3, source, fd, SYS(fcntl, fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
}

// Fails if the path has come to name another file, whose bytes must not mix with the copy's.
static int open_source(const struct record *record) {
    int source = SYS(openat, AT_FDCWD, record->path, O_RDONLY | O_CLOEXEC);
    struct stat facts;
    if (source < 0 || (SYS(fstat, source, &facts) == 0 &&
                       (facts.st_ino == record->source.inode || same_version(&facts, &record->source))))
        return source;
    SYS(close, source);
    return -1;
}

// If fd leads to a copy, makes it lead to the source, at the same offset.
void turn_back(int fd) {
    struct record *record = scouting ? NULL : record_at(fd);
    int source = record ? open_source(record) : -1;
    if (source < 0) return;
    replace(fd, source);
    SYS(close, source);
}

static bool stands_for(const struct record *record, uint64_t device, uint64_t inode) {
    return record && record->source.inode == inode && record->source.device == device;
}

// The job is about to write this file, and what it has open for reading must see that.
void turn_back_inode(uint64_t device, uint64_t inode) {
    bool read = false;
    for (int fd = 0; fd < LOAD(record_end) && !read; fd++) read = stands_for(LOAD(records[fd]), device, inode);
    // Duplicates have no record of their own, and are looked for a little beyond the last that has.
    for (int fd = 0; read && fd < LOAD(record_end) + DUPLICATE_RANGE; fd++)
        if (stands_for(record_at(fd), device, inode)) turn_back(fd);
}

bool same_version(const struct stat *facts, const struct slot *slot) {
    return facts->st_size == slot->size && facts->st_mtim.tv_sec * SECOND + facts->st_mtim.tv_nsec == slot->modified &&
           facts->st_ctim.tv_sec * SECOND + facts->st_ctim.tv_nsec == slot->changed;
}

// Answers a flock on a copy, or returns false if the call is to be passed on.
bool lock_source(int fd, int operation, int *error) {
    struct record *record = scouting ? NULL : record_at(fd);
    if (!record) {
        if (!scouting) closing(fd);  // a lock from before the descriptor was turned back gives way to this one
        return false;
    }
    *error = 0;
    if ((operation & ~LOCK_NB) == LOCK_SH && record->lock) return true;
    unlock(record);
    if (operation & LOCK_UN) return true;
    if ((operation & ~LOCK_NB) != LOCK_SH || fd >= DESCRIPTOR_LIMIT || record != records[fd]) {
        turn_back(fd);
        return false;
    }
    int source = open_source(record);
    if (source < 0) return false;
    *error = -SYS(flock, source, operation);
    if (!*error) {
        // A writer may have held the lock since the copy was checked.
        struct stat facts;
        if (SYS(fstat, source, &facts) == 0 && same_version(&facts, &record->source))
            record->lock = map(1, PROT_NONE, MAP_PRIVATE, source);
        if (!record->lock) replace(fd, source);
    }
    SYS(close, source);
    return true;
}

void closing(int fd) {
    struct record *record = fd >= 0 && fd < DESCRIPTOR_LIMIT ? LOAD(records[fd]) : NULL;
    if (record && record->lock && SYS(getpid, 0) == own_pid) unlock(record);
}
