// The job's mappings of open_files. They outlive their descriptors, and those of a copy move to the source with it.
//
// The table only keeps each mapping's open_file alive. What is mapped where is read from the kernel.
#include "redirect.h"

#include <stdlib.h>

#define MAPPING_SETS 8192
#define MAPPING_WAYS 16

uint32_t mappings_count;

static struct mapping mappings[MAPPING_SETS][MAPPING_WAYS];

static struct mapping *set_of(uintptr_t start) { return mappings[(start * 0x9e3779b97f4a7c15 >> 40) % MAPPING_SETS]; }

struct mapping *mapping_at(uintptr_t start) {
    struct mapping *set = set_of(start);
    for (int way = 0; start && way < MAPPING_WAYS; way++)
        if (LOAD(set[way].start) == start) return &set[way];
    return NULL;
}

static void forget(struct mapping *mapping, bool still_mapped) {
    struct open_file *file = __atomic_exchange_n(&mapping->file, NULL, __ATOMIC_ACQ_REL);
    if (!file) return;
    int64_t before = file->usage.bytes, runs_before = file->usage.runs;
    if (!still_mapped || !usage_add_mapping(&file->usage, mapping->start, mapping->length)) file->usage.counting = false;
    if (file->usage.mapping.start == mapping->start) {
        account_touched(file, file->usage.bytes - before, file->usage.runs - runs_before, 0);
        file->usage.mapping.start = 0;
    }
    if (file->serving.start == mapping->start) overlays_count_use(file, file->usage.bytes - before);
    STORE(mapping->start, 0);
    ADD(mappings_count, -1);
    file_release(file);
}

// Call inside the gate, before the unmapping. An entry stays until its mapping is removed whole, or another is made in its place.
void mapping_remove(void *start, size_t length) {
    struct mapping *mapping = mapping_at((uintptr_t)start);
    if (mapping && length >= mapping->length) forget(mapping, true);
}

// Call inside the gate. Returns false if there is no room.
bool mapping_add(struct open_file *file, void *start, size_t length) {
    struct mapping *old = mapping_at((uintptr_t)start);
    if (old) forget(old, false);
    file->mapped = true;
    struct mapping *set = set_of((uintptr_t)start);
    for (struct mapping *mapping = set; mapping < set + MAPPING_WAYS; mapping++) {
        uintptr_t vacant = 0;
        if (!__atomic_compare_exchange_n(&mapping->start, &vacant, (uintptr_t)start, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
            continue;
        ADD(file->users, 1);
        mapping->length = length, mapping->advice = MADV_NORMAL;
        STORE(mapping->file, file);
        ADD(mappings_count, 1);
        account_mapped(file, start, length);
        return true;
    }
    return false;
}

struct move {
    const struct open_file *file;
    int source;
};

// The serial number of the copy that is mapped, or 0. A copy is known by its name, since overlayfs and btrfs list
// another device or inode than fstat gives.
uint64_t mapping_serial(const struct maps_entry *entry) {
    const char *slash = strrchr(entry->path, '/');
    char *end = NULL;
    uint64_t serial = slash ? strtoull(slash + 1, &end, 16) : 0;
    return serial && end == slash + 17 && (!*end || *end == ' ') ? serial : 0;
}

static bool has_one_thread(void) {
    struct stat tasks;
    return SYS(newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0) == 0 && tasks.st_nlink == 3;
}

// Reading through /proc works whatever the protection, and fails with EFAULT, not SIGBUS, past the source's end.
// A page there is left out, as the kernel drops it from a mapping of a file that is truncated.
static bool copy_page(int memory, uintptr_t from, uintptr_t to, long page) {
    long got = SYS(pread64, memory, to, page, from);
    return got == page || got == -EFAULT;
}

// Copies the pages that the job has written in a private mapping to the mapping that will replace it.
static bool keep_written_pages(const struct maps_entry *entry, uintptr_t replacement) {
    enum { WINDOW = 512, FILE_BIT = 61, SWAPPED_BIT = 62 };  // the bit above says that the page is present
    long page = getpagesize(), length = entry->end - entry->start, pages = length / page;
    int pagemap = SYS(openat, AT_FDCWD, "/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    int memory = SYS(openat, AT_FDCWD, "/proc/self/mem", O_RDONLY | O_CLOEXEC);
    bool ok = pagemap >= 0, writable = false;
    uint64_t words[WINDOW];
    for (long first = 0; ok && first < pages; first += WINDOW) {
        long count = pages - first < WINDOW ? pages - first : WINDOW, size = count * sizeof *words;
        ok = SYS(pread64, pagemap, words, size, (entry->start / page + first) * sizeof *words) == size;
        for (long i = 0, at = first * page; ok && i < count; i++, at += page) {
            if (!(words[i] >> SWAPPED_BIT) || words[i] >> FILE_BIT & 1) continue;
            if (!writable) writable = SYS(mprotect, replacement, length, PROT_READ | PROT_WRITE) == 0;
            ok = writable && copy_page(memory, entry->start + at, replacement + at, page);
        }
    }
    if (pagemap >= 0) SYS(close, pagemap);
    if (memory >= 0) SYS(close, memory);
    return ok && (!writable || SYS(mprotect, replacement, length, entry->protection) == 0);
}

// Another thread's write during a move would be lost, which is worse than staying.
bool mapping_is_movable(const struct maps_entry *entry) { return entry->shared || !(entry->protection & PROT_WRITE) || has_one_thread(); }

// Puts a file, from the entry's offset, in the place of what is mapped. Untouched says that nothing can have been written there.
bool mapping_replace(const struct maps_entry *entry, int fd, bool untouched) {
    // It is made elsewhere first, because a MAP_FIXED that fails may leave a hole.
    size_t length = entry->end - entry->start;
    int flags = entry->shared ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE;
    long made = SYS(mmap, NULL, length, entry->protection, flags, fd, entry->offset);
    if (made < 0) return false;
    bool ready = entry->shared || untouched || keep_written_pages(entry, made);
    if (ready && SYS(mremap, made, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, entry->start) >= 0) return true;
    SYS(munmap, made, length);
    return false;
}

static void move_mapping(const struct maps_entry *entry, void *context) {
    const struct move *move = context;
    if (mapping_serial(entry) == move->file->source.serial && mapping_is_movable(entry)) mapping_replace(entry, move->source, false);
}

// Call with the gate closed. Threads that are reading the mappings meet no gap.
void mappings_move(const struct open_file *file, int source) { maps_each(move_mapping, &(struct move){file, source}); }
