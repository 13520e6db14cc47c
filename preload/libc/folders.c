// Wrappers for the calls that list folders and make names. A folder is always opened for real, and only its entries may come from a listing.
#include "wrap.h"

#include <dirent.h>
#include <stddef.h>

// By descriptor. The entry that readdir returns is the caller's to change, so it is a copy.
static struct stream {
    DIR *folder;  // NULL once libc has taken over
    const char *first, *next, *end;  // NULL until the first read
    long position;
    struct dirent64 entry;
} streams[1024];

static struct stream *place_of(DIR *folder) {
    int fd = folder ? dirfd(folder) : -1;
    return fd >= 0 && fd < (int)COUNT_OF(streams) ? &streams[fd] : NULL;
}

static DIR *opened(DIR *folder) {
    struct stream *stream = place_of(folder);
    if (stream) stream->folder = folder, stream->first = NULL;
    return folder;
}

static void leave(DIR *folder) {
    struct stream *stream = place_of(folder);
    if (stream) stream->folder = NULL;
}

// The stream, if a listing serves it.
static struct stream *served(DIR *folder) {
    struct stream *stream = place_of(folder);
    if (!stream || stream->folder != folder) return NULL;
    if (!stream->first) {
        KEEP_ERRNO;
        const struct listing_head *listing = listing_begin(dirfd(folder));
        if (!listing) return stream->folder = NULL, NULL;
        stream->first = stream->next = (const char *)(listing + 1), stream->end = stream->first + listing->bytes;
        stream->position = 0;
    }
    return stream;
}

// Threads that share a stream each get other entries, as from libc.
static struct dirent64 *take(struct stream *stream, struct dirent64 *to) {
    for (const char *next = LOAD(stream->next); next < stream->end;) {
        const struct dirent64 *entry = (const void *)next;
        if (!__atomic_compare_exchange_n(&stream->next, &next, next + entry->d_reclen, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) continue;
        stream->position = entry->d_off;
        size_t length = offsetof(struct dirent64, d_name) + strnlen(entry->d_name, NAME_MAX) + 1;
        return memcpy(to, entry, length);
    }
    return NULL;
}

WRAP(DIR *, opendir, const char *path) { return opened(NEXT(opendir)(path)); }
WRAP(DIR *, fdopendir, int fd) { return opened(NEXT(fdopendir)(fd)); }
WRAP(int, closedir, DIR *folder) { return leave(folder), NEXT(closedir)(folder); }
WRAP(void, rewinddir, DIR *folder) { leave(folder), NEXT(rewinddir)(folder); }

#define READERS(plain, reentrant)                                                    \
    WRAP(struct dirent64 *, plain, DIR *folder) {                                    \
        struct stream *stream = served(folder);                                      \
        return stream ? take(stream, &stream->entry) : NEXT(plain)(folder);          \
    }                                                                                \
    WRAP(int, reentrant, DIR *folder, struct dirent64 *to, struct dirent64 **got) {  \
        struct stream *stream = served(folder);                                      \
        return stream ? (*got = take(stream, to), 0) : NEXT(reentrant)(folder, to, got); \
    }

READERS(readdir, readdir_r)
READERS(readdir64, readdir64_r)

WRAP(long, telldir, DIR *folder) {
    struct stream *stream = served(folder);
    return stream ? stream->position : NEXT(telldir)(folder);
}

WRAP(void, seekdir, DIR *folder, long position) {
    struct stream *stream = served(folder);
    for (const char *at = stream ? stream->first : NULL; at;) {
        const struct dirent64 *entry = (const void *)at;
        if (position && at == stream->end) break;
        if (position) at += entry->d_reclen;
        if (!position || entry->d_off == position) return (void)(stream->next = at, stream->position = position);
    }
    leave(folder);
    NEXT(seekdir)(folder, position);
}

#define MAKE(at, path, pass_on)                  \
    {                                            \
        int result = pass_on;                    \
        if (result >= 0) listing_changed(at, path); \
        return result;                           \
    }

WRAP(int, mkdir, const char *path, mode_t mode) MAKE(AT_FDCWD, path, NEXT(mkdir)(path, mode))
WRAP(int, mkdirat, int at, const char *path, mode_t mode) MAKE(at, path, NEXT(mkdirat)(at, path, mode))
WRAP(int, mkfifo, const char *path, mode_t mode) MAKE(AT_FDCWD, path, NEXT(mkfifo)(path, mode))
WRAP(int, mkfifoat, int at, const char *path, mode_t mode) MAKE(at, path, NEXT(mkfifoat)(at, path, mode))
// A C library has either these or the __x forms, and the system call is the same for both.
WRAP(int, mknodat, int at, const char *path, mode_t mode, dev_t device) MAKE(at, path, NEXT_OR_SYS(mknodat, at, path, mode, device))
WRAP(int, mknod, const char *path, mode_t mode, dev_t device) { return wrap_mknodat(AT_FDCWD, path, mode, device); }
WRAP(int, __xmknodat, int version, int at, const char *path, mode_t mode, dev_t *device) { return (void)version, wrap_mknodat(at, path, mode, *device); }
WRAP(int, __xmknod, int version, const char *path, mode_t mode, dev_t *device) { return wrap___xmknodat(version, AT_FDCWD, path, mode, device); }
WRAP(int, mkostemps, char *path, int kept, int flags) MAKE(AT_FDCWD, path, NEXT(mkostemps)(path, kept, flags))
WRAP(int, mkostemps64, char *path, int kept, int flags) MAKE(AT_FDCWD, path, NEXT(mkostemps64)(path, kept, flags))
WRAP(int, symlink, const char *target, const char *path) MAKE(AT_FDCWD, path, NEXT(symlink)(target, path))
WRAP(int, symlinkat, const char *target, int at, const char *path) MAKE(at, path, NEXT(symlinkat)(target, at, path))
WRAP(int, mkstemp, char *path) MAKE(AT_FDCWD, path, NEXT(mkstemp)(path))
WRAP(int, mkstemp64, char *path) MAKE(AT_FDCWD, path, NEXT(mkstemp64)(path))
WRAP(int, mkostemp, char *path, int flags) MAKE(AT_FDCWD, path, NEXT(mkostemp)(path, flags))
WRAP(int, mkostemp64, char *path, int flags) MAKE(AT_FDCWD, path, NEXT(mkostemp64)(path, flags))
WRAP(int, mkstemps, char *path, int kept) MAKE(AT_FDCWD, path, NEXT(mkstemps)(path, kept))
WRAP(int, mkstemps64, char *path, int kept) MAKE(AT_FDCWD, path, NEXT(mkstemps64)(path, kept))

WRAP(char *, mkdtemp, char *path) {
    char *made = NEXT(mkdtemp)(path);
    return listing_changed(AT_FDCWD, made), made;
}
