// Wrappers for the calls that list folders and make names. A folder is always opened for real, and only its entries may come from a listing.
#include "wrap.h"

#include <dirent.h>
#include <stddef.h>

#define JOIN_AFTER 1024  // entries

// A stream that is in none of these states has been read by only one thread, whose id it holds. That thread may yet have it served.
enum { UNREAD = 0, SERVED = -1, LEFT_TO_LIBC = -2 };

// By descriptor. The entry that readdir returns is the caller's to change, so it is a copy.
static struct stream {
    DIR *folder;
    pid_t state;
    const char *first, *next, *end;
    long position;
    // While the engine is still listing the folder: since when, and the number and hash of the entries that libc has given.
    int64_t join, count;
    uint64_t hash;
    struct dirent64 entry;
} streams[1024];

static struct stream *place_of(DIR *folder) {
    int fd = folder ? dirfd(folder) : -1;
    return fd >= 0 && fd < (int)COUNT_OF(streams) ? &streams[fd] : NULL;
}

static DIR *opened(DIR *folder) {
    struct stream *stream = place_of(folder);
    if (stream) stream->folder = folder, stream->state = UNREAD, stream->count = stream->hash = 0;
    return folder;
}

static void leave(DIR *folder) {
    struct stream *stream = place_of(folder);
    if (stream) STORE(stream->state, LEFT_TO_LIBC);
}

static bool move(struct stream *stream, pid_t from, pid_t to) {
    return __atomic_compare_exchange_n(&stream->state, &from, to, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

static uint64_t hash_with(uint64_t hash, const struct dirent64 *entry) { return hash * 31 + key_of(entry->d_name, strlen(entry->d_name)).low + entry->d_off; }

// Has a listing, which may be NULL, serve the stream from where libc has got to, if it begins with the same entries.
static void serve(struct stream *stream, pid_t self, const struct listing_head *listing) {
    int64_t count = 0;
    uint64_t hash = 0;
    if (listing) {
        stream->first = stream->next = (const char *)(listing + 1), stream->end = stream->first + listing->bytes, stream->position = 0;
        for (const struct dirent64 *entry; count < stream->count && stream->next < stream->end; count++) {
            entry = (const void *)stream->next;
            hash = hash_with(hash, entry), stream->position = entry->d_off, stream->next += entry->d_reclen;
        }
    }
    bool same = listing && count == stream->count && hash == stream->hash;
    if (move(stream, self, same ? SERVED : LEFT_TO_LIBC) && same) ADD(board->counters[LISTINGS_SERVED], 1);
}

// The stream, if a listing serves it.
static struct stream *served(DIR *folder) {
    struct stream *stream = place_of(folder);
    if (!stream || stream->folder != folder) return NULL;
    for (pid_t state; (state = LOAD(stream->state)) != SERVED;) {
        if (state == LEFT_TO_LIBC) return NULL;
        KEEP_ERRNO;
        pid_t self = identity_of_thread().thread;
        if (state == self && stream->count < JOIN_AFTER) return NULL;
        if (state == self) {
            serve(stream, self, listing_join(dirfd(folder), stream->join));
        } else if (state != UNREAD) {
            move(stream, state, LEFT_TO_LIBC);
        } else if (move(stream, UNREAD, self)) {
            const struct listing_head *listing = listing_begin(dirfd(folder), &stream->join);
            if (!stream->join) serve(stream, self, listing);
        }
    }
    return stream;
}

// Takes an entry that libc has given.
static struct dirent64 *passed(DIR *folder, struct dirent64 *entry) {
    struct stream *stream = place_of(folder);
    if (entry && stream && stream->folder == folder && LOAD(stream->state) > 0) stream->count++, stream->hash = hash_with(stream->hash, entry);
    return entry;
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

WRAP(DIR *, opendir, const char *path) { return opened(TIMED(LISTS, NEXT(opendir)(path))); }
WRAP(DIR *, fdopendir, int fd) { return opened(NEXT(fdopendir)(fd)); }
WRAP(int, closedir, DIR *folder) { return leave(folder), NEXT(closedir)(folder); }
WRAP(void, rewinddir, DIR *folder) { leave(folder), NEXT(rewinddir)(folder); }

#define READERS(plain, reentrant)                                                           \
    WRAP(struct dirent64 *, plain, DIR *folder) {                                           \
        struct stream *stream = served(folder);                                             \
        return stream ? take(stream, &stream->entry) : passed(folder, TIMED(LISTS, NEXT(plain)(folder))); \
    }                                                                                       \
    WRAP(int, reentrant, DIR *folder, struct dirent64 *to, struct dirent64 **got) {         \
        struct stream *stream = served(folder);                                             \
        int error = stream ? (*got = take(stream, to), 0) : NEXT(reentrant)(folder, to, got); \
        if (!stream && !error) passed(folder, *got);                                        \
        return error;                                                                       \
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
