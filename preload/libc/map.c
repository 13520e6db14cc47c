// Wrappers for the calls that make and change mappings. An allocator may make them from inside dlsym.
#include "wrap.h"

#include "../scout/scout.h"

#include <stdarg.h>

// Only a mapping with no other flags is overlaid with chunks.
#define PLAIN_FLAGS (MAP_SHARED | MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE | MAP_POPULATE)

typedef void *map_function(void *at, size_t length, int protection, int flags, int fd, off_t offset);

// Returns false if a copy is now mapped that could not be moved later.
static bool mapped(struct open_file *file, void *start, size_t length) {
    if (!LOAD(file->on_copy) && !file->usage.counting && LOAD(file->serving.state) != SERVABLE) return true;
    if (mapping_add(file, start, length)) return true;
    file->usage.counting = false;
    return !LOAD(file->on_copy);
}

static bool to_be_overlaid(struct open_file *file, int fd, int protection, int flags) {
    bool immovable = protection & PROT_WRITE && !(flags & MAP_SHARED);
    if (!may_be_served(file)) return false;
    if (flags & ~PLAIN_FLAGS || protection & PROT_EXEC) return overlays_remove(file, AT_FDCWD, file->path), false;
    return serving_begin(file, fd, immovable ? IMMOVABLE : 0);
}

static void *map(map_function *next, void *at, size_t length, int protection, int flags, int fd, off_t offset) {
    if (scouting && !(flags & MAP_ANONYMOUS) && watched_map(fd)) return errno = ENODEV, MAP_FAILED;
    struct open_file *file = flags & MAP_ANONYMOUS ? NULL : file_of(fd);
    struct extent entry;
    bool guarded = file || (flags & MAP_FIXED && LOAD(mappings_count) && !scouting), overlaid = to_be_overlaid(file, fd, protection, flags);
    if (file && LOAD(file->on_copy)) recheck_before_read(file, fd, offset, length);
    if (overlaid && serving_entry(file, &entry) && entry.offset >> CHUNK_LEVEL) flags &= ~MAP_POPULATE;  // it would read the source
    if (LOAD(overlays_wanted)) overlays_count_mappings(1);
    if (guarded) gate_enter();
    void *start = next ? next(at, length, protection, flags, fd, offset) : (void *)as_libc(SYS(mmap, at, length, protection, flags, fd, offset));
    bool followed = !file || start == MAP_FAILED || mapped(file, start, length);
    if (guarded) gate_leave();
    if (!followed) copy_leave(file, AT_FDCWD, file->path);
    if (overlaid && start != MAP_FAILED) {
        uintptr_t page = getpagesize(), end = (uintptr_t)start + (length + page - 1) / page * page;
        overlays_begin(file, fd, &(struct maps_entry){(uintptr_t)start, end, protection, .shared = flags & MAP_SHARED, .offset = offset});
    }
    return start;
}

WRAP(void *, mmap, void *at, size_t length, int protection, int flags, int fd, off_t offset) {
    return map(NEXT_IF_RESOLVED(mmap), at, length, protection, flags, fd, offset);
}

WRAP(void *, mmap64, void *at, size_t length, int protection, int flags, int fd, off_t offset) {
    return map(NEXT_IF_RESOLVED(mmap64), at, length, protection, flags, fd, offset);
}

WRAP(int, munmap, void *start, size_t length) {
    __auto_type next = NEXT_IF_RESOLVED(munmap);
    bool guarded = LOAD(mappings_count) && !scouting;
    if (guarded) gate_enter(), mapping_remove(start, length);
    int result = next ? next(start, length) : as_libc(SYS(munmap, start, length));
    if (guarded) gate_leave();
    if (LOAD(overlays_wanted)) overlays_count_mappings(-1);
    return result;
}

// The kernel resizes only what is one mapping, and a chunk that grew would fault past its end.
WRAP(void *, mremap, void *start, size_t length, size_t new_length, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void *target = flags & ~MREMAP_MAYMOVE ? va_arg(rest, void *) : NULL;
    va_end(rest);
    if (LOAD(overlays_wanted) && !overlays_leave((uintptr_t)start, length) && new_length > length) return errno = ENOMEM, MAP_FAILED;
    __auto_type next = NEXT_IF_RESOLVED(mremap);
    return next ? next(start, length, new_length, flags, target) : (void *)as_libc(SYS(mremap, start, length, new_length, flags, target));
}

// The gate keeps a chunk from being laid with the protection of a moment before.
WRAP(int, mprotect, void *start, size_t length, int protection) {
    __auto_type next = NEXT_IF_RESOLVED(mprotect);
    bool guarded = LOAD(overlays_wanted) && !scouting;
    if (guarded) gate_enter();
    int result = next ? next(start, length, protection) : as_libc(SYS(mprotect, start, length, protection));
    if (guarded) gate_leave();
    return result;
}

// Chunks that come later get the job's advice on readahead too.
static void keep_advice(void *start, int advice) {
    struct mapping *mapping = LOAD(mappings_count) && (unsigned)advice <= MADV_SEQUENTIAL ? mapping_at((uintptr_t)start) : NULL;
    if (mapping) mapping->advice = advice;
}

WRAP(int, madvise, void *start, size_t length, int advice) {
    __auto_type next = NEXT_IF_RESOLVED(madvise);
    keep_advice(start, advice);
    return next ? next(start, length, advice) : as_libc(SYS(madvise, start, length, advice));
}

WRAP(int, posix_madvise, void *start, size_t length, int advice) { return keep_advice(start, advice), NEXT(posix_madvise)(start, length, advice); }
