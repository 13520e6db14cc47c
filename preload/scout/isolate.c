// Cuts the ties that a fork leaves between scout and job: descriptors and shared memory. Nothing here
// may take a lock, so nothing allocates through libc.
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

// Goes through this process's open descriptors.
struct listing {
    int fd;
    long at, length;
    char entries[4096] __attribute__((aligned(8)));
};

static bool open_listing(struct listing *l) {
    l->at = l->length = 0;
    return (l->fd = SYS(openat, AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0;
}

// Returns -1 after the last.
static int next_descriptor(struct listing *l) {
    for (;;) {
        if (l->at >= l->length) l->at = 0, l->length = SYS(getdents64, l->fd, l->entries, sizeof l->entries);
        if (l->length <= 0) return -1;
        const struct dirent64 *entry = (void *)(l->entries + l->at);
        l->at += entry->d_reclen;
        if (entry->d_name[0] != '.' && atoi(entry->d_name) != l->fd) return atoi(entry->d_name);
    }
}

// The text of /proc/self/maps, in a mapping of its own.
struct maps {
    char *text;
    size_t capacity;
};

static void free_maps(struct maps *maps) {
    if (maps->text) SYS(munmap, maps->text, maps->capacity);
    maps->text = NULL;
}

static bool read_maps(struct maps *maps) {
    maps->capacity = 1 << 18;
    maps->text = sys_map(maps->capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    int fd = SYS(openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
    long got = -1;
    for (size_t length = 0; maps->text && (got = SYS(read, fd, maps->text + length, maps->capacity - length - 1)) > 0;) {
        length += got;
        if (maps->capacity - length >= 2 * PATH_MAX) continue;
        long moved = SYS(mremap, maps->text, maps->capacity, 2 * maps->capacity, MREMAP_MAYMOVE);
        if (moved < 0) break;
        maps->text = (char *)moved, maps->capacity *= 2;
    }
    SYS(close, fd);
    if (got != 0) free_maps(maps);
    return maps->text;
}

// Reads the maps at its first use.
static bool is_mapped(int fd, struct maps *maps) {
    struct stat info;
    if (SYS(fstat, fd, &info) < 0 || (!maps->text && !read_maps(maps))) return false;
    char columns[48];
    snprintf(columns, sizeof columns, " %02x:%02x %lu ", major(info.st_dev), minor(info.st_dev), (unsigned long)info.st_ino);
    return strstr(maps->text, columns);
}

// A mapped file, such as an array or a database's lock table, is not written as one upload.
static bool may_be_upload(int fd, struct maps *maps) {
    struct statfs mount;
    long flags = SYS(fcntl, fd, F_GETFL);
    if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY || SYS(fstatfs, fd, &mount) < 0 || mount.f_type != FUSE_MAGIC) return false;
    return (flags & O_ACCMODE) == O_WRONLY || !is_mapped(fd, maps);
}

// In the job: a descriptor that is open for writing on a FUSE mount, or -1. Closing a copy of it, which no
// fork can avoid, sends the mount a flush, and an object store's mount then ends the upload.
// close_range's CLOSE_RANGE_UNSHARE is no way out: it copies the first 64 descriptors before it closes them.
int written_on_fuse(void) {
    struct listing listing;
    if (!open_listing(&listing)) return -1;
    struct maps maps = {0};
    int fd;
    while ((fd = next_descriptor(&listing)) >= 0 && !may_be_upload(fd, &maps)) continue;
    SYS(close, listing.fd);
    free_maps(&maps);
    return fd;
}

// Empty files are left out because they are usually locks, which a scout must not keep held.
static bool worth_borrowing(int fd, struct stat *info) {
    return fd < SCOUT_DESCRIPTORS && (SYS(fcntl, fd, F_GETFL) & O_ACCMODE) != O_WRONLY && SYS(fstat, fd, info) == 0 &&
           S_ISREG(info->st_mode) && info->st_size > 0;
}

// Asks once for each run of files on one device, since statfs may be a round trip.
static bool on_fuse(int fd, uint64_t device) {
    static uint64_t known;
    static struct statfs info;
    if (known != device + 1 && SYS(fstatfs, fd, &info) == 0) known = device + 1;
    return info.f_type == FUSE_MAGIC;
}

// A flock lasts until the last process has closed the descriptor, so a scout must not keep one: HDF5
// would refuse to open a file that the job has just closed. A reader's lock on FUSE is kept all the
// same, since a new open there may drop the pages of the job's data.
static bool must_unlock(int fd, uint64_t device) {
    char path[40], text[1024];
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
    int file = SYS(openat, AT_FDCWD, path, O_RDONLY);
    long length = SYS(read, file, text, sizeof text - 1);
    SYS(close, file);
    text[length > 0 ? length : 0] = 0;
    if (!strstr(text, " FLOCK ") && !strstr(text, " OFDLCK ")) return false;
    return strstr(text, " WRITE ") || !on_fuse(fd, device);
}

static bool reopen(int fd, int flags) {
    int own = SYS(openat, AT_FDCWD, fd_path(fd).text, flags);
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
    borrowed = sys_map(SCOUT_DESCRIPTORS * sizeof *borrowed, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    files = sys_map(SCOUT_DESCRIPTORS * sizeof *files, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    int null = SYS(openat, AT_FDCWD, "/dev/null", O_RDWR);
    struct listing listing;
    if (!borrowed || !files || null < 0 || !open_listing(&listing)) return false;
    for (int fd; (fd = next_descriptor(&listing)) >= 0;) {
        struct stat info;
        if (fd == null) continue;
        if (worth_borrowing(fd, &info)) {
            borrowed[fd] = (struct borrowed){.active = true, .offset = SYS(lseek, fd, 0, SEEK_CUR)};
            bool unlocked = must_unlock(fd, info.st_dev) && reopen(fd, O_PATH);
            files[file_count++] = (struct file){fd, info.st_dev, info.st_ino, unlocked};
        } else if (SYS(dup3, null, fd, 0) < 0) {
            return false;
        }
    }
    SYS(close, listing.fd);
    SYS(close, null);
    return true;
}

static bool remap(const struct maps_entry *m, int fd) {
    int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
    return SYS(mmap, m->start, m->end - m->start, PROT_READ | PROT_WRITE, flags, fd, m->offset) >= 0;
}

static bool remap_from_file(const struct maps_entry *m) {
    for (struct file *file = files; file < files + file_count; file++)
        if (!file->unlocked && file->inode == m->inode && file->device == m->device) return remap(m, file->fd);
    struct stat info;
    if (SYS(newfstatat, AT_FDCWD, m->path, &info, 0) < 0 || info.st_ino != m->inode) return false;
    int fd = SYS(openat, AT_FDCWD, m->path, O_RDONLY);
    bool done = fd >= 0 && remap(m, fd);
    SYS(close, fd);
    return done;
}

static bool copy(const struct maps_entry *m, size_t *allowance) {
    size_t size = m->end - m->start;
    void *own = size <= *allowance ? sys_map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1) : NULL;
    if (!own) return false;
    *allowance -= size;
    // The kernel does the copying, so that a page beyond its file's end is an error and no signal.
    struct iovec to = {own, size}, from = {(void *)m->start, size};
    long copied = SYS(process_vm_readv, SYS(getpid, 0), &to, 1, &from, 1, 0);
    if (copied == -EPERM || copied == -ENOSYS) memcpy(own, from.iov_base, size);
    return SYS(mremap, own, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, m->start) >= 0;
}

static bool make_private(const struct maps_entry *m, size_t *allowance) {
    bool device = !strncmp(m->path, "/dev/", 5) && strncmp(m->path, "/dev/shm/", 9) && strncmp(m->path, "/dev/zero", 9);
    size_t size = m->end - m->start;
    if (device || !strncmp(m->path, "anon_inode:", 11)) return SYS(mprotect, m->start, size, PROT_NONE) == 0;
    // A small mapping, such as a semaphore, is copied so that the job's later changes do not show.
    if (size <= SMALL_MAPPING && copy(m, allowance)) return true;
    return remap_from_file(m) || copy(m, allowance) || SYS(mprotect, m->start, size, PROT_READ) == 0;
}

// redirect/copies.c holds the lock on a copy's source by one unreadable page. A fork gets that only while it is being made.
static void drop_if_lock(const struct maps_entry *m) {
    if (m->inode && !m->offset && m->end - m->start == (size_t)getpagesize())
        SYS(mmap, m->start, m->end - m->start, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

bool isolate_memory(const void *keep) {
    struct maps maps;
    size_t allowance = COPY_LIMIT;
    if (!read_maps(&maps)) return false;
    for (char *line, *rest = maps.text; (line = strsep(&rest, "\n")) && *line;) {
        const char *rights = strchr(line, ' ');
        bool unreadable = rights && !strncmp(rights, " ---p", 5);
        if (!rights || (!unreadable && (rights[2] != 'w' || rights[4] != 's'))) continue;
        struct maps_entry m;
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
    return true;
}
