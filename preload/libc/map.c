// Wrappers for the calls that map and unmap. An allocator may make them from inside dlsym.
#include "wrap.h"

// Returns false if a copy is now mapped that could not be moved later.
static bool mapped(struct open_file *file, void *start, size_t length) {
    if (!LOAD(file->on_copy) && !file->usage.counting) return true;
    if (mapping_add(file, start, length)) return true;
    file->usage.counting = false;
    return !LOAD(file->on_copy);
}

#define MAP_FILE_OR_MEMORY(name)                                                                    \
    WRAP(void *, name, void *at, size_t length, int protection, int flags, int fd, off_t offset) {  \
        __auto_type next = NEXT_IF_RESOLVED(name);                                                  \
        struct open_file *file = flags & MAP_ANONYMOUS ? NULL : file_of(fd);                        \
        bool guarded = file || (flags & MAP_FIXED && LOAD(mappings_count) && !scouting);            \
        if (file && LOAD(file->on_copy)) recheck_before_read(file, fd, offset, length);             \
        if (guarded) gate_enter();                                                                  \
        void *start = next ? next(at, length, protection, flags, fd, offset)                        \
                           : (void *)as_libc(SYS(mmap, at, length, protection, flags, fd, offset)); \
        bool followed = !file || start == MAP_FAILED || mapped(file, start, length);                \
        if (guarded) gate_leave();                                                                  \
        if (!followed) copy_leave(file, AT_FDCWD, file->path);                                      \
        return start;                                                                               \
    }

MAP_FILE_OR_MEMORY(mmap)
MAP_FILE_OR_MEMORY(mmap64)

WRAP(int, munmap, void *start, size_t length) {
    __auto_type next = NEXT_IF_RESOLVED(munmap);
    bool guarded = LOAD(mappings_count) && !scouting;
    if (guarded) gate_enter(), mapping_remove(start, length);
    int result = next ? next(start, length) : as_libc(SYS(munmap, start, length));
    if (guarded) gate_leave();
    return result;
}
