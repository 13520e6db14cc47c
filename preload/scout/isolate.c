// Cuts the ties that a fork leaves between scout and job: descriptors and shared memory.
#include "scout.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#define FUSE_MAGIC 0x65735546
#define SMALL_MAPPING (1 << 20)
#define COPY_LIMIT (64 << 20)

struct borrowed *borrowed;

// The borrowed descriptors, to find the one behind a mapping.
static struct file {
    int fd;
    uint64_t device, inode;
    bool unlocked;  // the descriptor only names the file, until reopen_unlocked
} *files;
static size_t file_count;

// Empty files are left out because they are usually locks, which a scout must not keep held.
static bool worth_borrowing(int fd, struct stat *facts) {
    return fd < SCOUT_DESCRIPTORS && SYS(fstat, fd, facts) == 0 && S_ISREG(facts->st_mode) && facts->st_size > 0 &&
           (SYS(fcntl, fd, F_GETFL) & O_ACCMODE) != O_WRONLY;
}

// Asks once for each run of files on one device, since statfs may be a round trip.
static bool on_fuse(int fd, uint64_t device) {
    static uint64_t known;
    static struct statfs facts;
    if (known != device + 1 && SYS(fstatfs, fd, &facts) == 0) known = device + 1;
    return facts.f_type == FUSE_MAGIC;
}

// A flock lasts until the last process has closed the descriptor, so a scout must not keep one: HDF5
// would refuse to open a file that the job has just closed. A reader's lock on FUSE is kept all the
// same, since a new open there may drop the pages of the job's data.
static bool must_unlock(int fd, uint64_t device) {
    char path[40], text[1024];
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
    int info = SYS(openat, AT_FDCWD, path, O_RDONLY);
    long length = SYS(read, info, text, sizeof text - 1);
    SYS(close, info);
    text[length > 0 ? length : 0] = 0;
    if (!strstr(text, " FLOCK ") && !strstr(text, " OFDLCK ")) return false;
    return strstr(text, " WRITE ") || !on_fuse(fd, device);
}

static bool reopen(int fd, int flags) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    int own = SYS(openat, AT_FDCWD, link, flags);
    bool done = own >= 0 && SYS(dup3, own, fd, 0) >= 0;
    SYS(close, own);
    return done;
}

// These opens may be round trips, so they are made once the job has stopped waiting.
void reopen_unlocked(void) {
    for (struct file *file = files; file < files + file_count; file++)
        if (file->unlocked) reopen(file->fd, O_RDONLY);
}

// Readable files are borrowed rather than reopened: an open costs a round trip, and on
// object-store mounts drops the pages that the job is reading.
bool isolate_descriptors(void) {
    borrowed = map(SCOUT_DESCRIPTORS * sizeof *borrowed, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    files = map(SCOUT_DESCRIPTORS * sizeof *files, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    int null = SYS(openat, AT_FDCWD, "/dev/null", O_RDWR);
    DIR *listing = opendir("/proc/self/fd");
    if (!borrowed || !files || null < 0 || !listing) return false;
    for (struct dirent *entry; (entry = readdir(listing));) {
        int fd = atoi(entry->d_name);
        struct stat facts;
        if (entry->d_name[0] == '.' || fd == null || fd == dirfd(listing)) continue;
        if (worth_borrowing(fd, &facts)) {
            borrowed[fd] = (struct borrowed){.active = true, .offset = SYS(lseek, fd, 0, SEEK_CUR)};
            bool unlocked = must_unlock(fd, facts.st_dev) && reopen(fd, O_PATH);
            files[file_count++] = (struct file){fd, facts.st_dev, facts.st_ino, unlocked};
        } else if (SYS(dup3, null, fd, 0) < 0) {
            return false;
        }
    }
    closedir(listing);
    SYS(close, null);
    return true;
}

struct mapping {
    uintptr_t start, end;
    uint64_t offset, device, inode;
    const char *path;
};

static bool remap(const struct mapping *m, int fd) {
    int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
    return SYS(mmap, m->start, m->end - m->start, PROT_READ | PROT_WRITE, flags, fd, m->offset) >= 0;
}

static bool remap_from_file(const struct mapping *m) {
    for (struct file *file = files; file < files + file_count; file++)
        if (!file->unlocked && file->inode == m->inode && file->device == m->device) return remap(m, file->fd);
    struct stat facts;
    if (SYS(newfstatat, AT_FDCWD, m->path, &facts, 0) < 0 || facts.st_ino != m->inode) return false;
    int fd = SYS(openat, AT_FDCWD, m->path, O_RDONLY);
    bool done = fd >= 0 && remap(m, fd);
    SYS(close, fd);
    return done;
}

static bool copy(const struct mapping *m, size_t *allowance) {
    size_t size = m->end - m->start;
    void *own = size <= *allowance ? map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1) : NULL;
    if (!own) return false;
    *allowance -= size;
    // The kernel does the copying, so that a page beyond its file's end is an error and no signal.
    struct iovec to = {own, size}, from = {(void *)m->start, size};
    long copied = SYS(process_vm_readv, SYS(getpid, 0), &to, 1, &from, 1, 0);
    if (copied == -EPERM || copied == -ENOSYS) memcpy(own, from.iov_base, size);
    return SYS(mremap, own, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, m->start) >= 0;
}

static bool make_private(const struct mapping *m, size_t *allowance) {
    bool device = !strncmp(m->path, "/dev/", 5) && strncmp(m->path, "/dev/shm/", 9) && strncmp(m->path, "/dev/zero", 9);
    size_t size = m->end - m->start;
    if (device || !strncmp(m->path, "anon_inode:", 11)) return SYS(mprotect, m->start, size, PROT_NONE) == 0;
    // A small mapping, such as a semaphore, is copied so that the job's later changes do not show.
    if (size <= SMALL_MAPPING && copy(m, allowance)) return true;
    return remap_from_file(m) || copy(m, allowance) || SYS(mprotect, m->start, size, PROT_READ) == 0;
}

// copies.c holds the lock on a copy's source by one unreadable page, which is to be given up too.
static void drop_if_lock(const struct mapping *m) {
    if (m->inode && !m->offset && m->end - m->start == (size_t)getpagesize())
        SYS(mmap, m->start, m->end - m->start, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static char *read_maps(void) {
    size_t capacity = 1 << 18, length = 0;
    char *text = malloc(capacity);
    int fd = SYS(openat, AT_FDCWD, "/proc/self/maps", O_RDONLY);
    long got = -1;
    while (text && (got = SYS(read, fd, text + length, capacity - length - 1)) > 0) {
        length += got;
        if (capacity - length < 2 * PATH_MAX) text = realloc(text, capacity *= 2);
    }
    SYS(close, fd);
    if (!text || got < 0) return NULL;
    text[length] = 0;
    return text;
}

bool isolate_memory(const void *keep) {
    char *text = read_maps(), *rest = text;
    size_t allowance = COPY_LIMIT;
    if (!text) return false;
    for (char *line; (line = strsep(&rest, "\n")) && *line;) {
        const char *rights = strchr(line, ' ');
        bool unreadable = rights && !strncmp(rights, " ---p", 5);
        if (!rights || (!unreadable && (rights[2] != 'w' || rights[4] != 's'))) continue;
        struct mapping m;
        unsigned major, minor;
        int path = 0;
        if (sscanf(line, "%lx-%lx %*s %lx %x:%x %lu %n", &m.start, &m.end, &m.offset, &major, &minor, &m.inode, &path) < 6)
            return false;
        m.device = makedev(major, minor), m.path = line + path;
        if (unreadable) {
            drop_if_lock(&m);
        } else if (m.start != (uintptr_t)board && m.start != (uintptr_t)keep && !make_private(&m, &allowance)) {
            return false;
        }
    }
    free(text);
    return true;
}
