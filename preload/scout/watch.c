// Records which parts of already open or mapped files a sample touches.
//
// A watched mapping is made unreadable, and each fault is a touch. A blank watch hands out zeros
// in place of the data, so that a sample's place in a large file is found without reading it.
//
// Where that place has to be looked up in the file, as in Arrow's offsets or LMDB's tree, those pages must be real. The
// instruction that faults tells the two apart: one that reads data goes through pages that lie side by side.
#include "scout.h"

#include <ucontext.h>

#ifdef __x86_64__
#define INSTRUCTION(c) c.gregs[REG_RIP]
#else
#define INSTRUCTION(c) c.pc
#endif

#define WATCH_LIMIT 65536
#define LEAST_RUNS 4
#define TOUCH_LIMIT 4096
#define INDEX_READ_LIMIT 8192

struct watch {
    uintptr_t start, end;  // both 0 for a descriptor
    int64_t offset;
    bool blank, exposed;
    int protection;  // a mapping's own
    char *real;      // where a blank mapping has been moved to
};

struct touch {
    int64_t watch, offset, length;
};

static struct watch *watches;
static int watch_count;
static struct touch touches[TOUCH_LIMIT];
static int touch_count;

// An instruction, and how many of its faults had a neighbour among their sample's, or had none.
static struct reader {
    uintptr_t instruction;
    int in_runs, alone;
} readers[1021];

// The faults of the sample under way, as far as there is room.
static struct fault {
    struct reader *reader;  // NULL at a page that was real already: a tree's root may lie beside its child
    struct watch *watch;
    uintptr_t page;
} faults[64];
static unsigned fault_count;

// Notes a fault, and returns whether its instruction is known to read data. Otherwise the page is to be real,
// as is one on whose zeros a sample has just failed.
static bool reads_data(uintptr_t instruction, struct watch *watch, uintptr_t page) {
    static uintptr_t real_pages[1 << 16], last_blank;
    uintptr_t *real = &real_pages[scramble(page) % COUNT_OF(real_pages)];
    struct reader *reader = *real == page ? NULL : &readers[instruction % COUNT_OF(readers)];
    if (reader && reader->instruction != instruction) *reader = (struct reader){.instruction = instruction};
    unsigned at = ADD(fault_count, 1);
    if (at >= COUNT_OF(faults)) return true;
    faults[at] = (struct fault){reader, watch, page};
    if (reader && page != last_blank && reader->in_runs >= LEAST_RUNS && 4 * reader->in_runs > reader->alone) return last_blank = page, true;
    *real = page;
    return false;
}

static void judge_readers(void) {
    struct fault *end = faults + (fault_count < COUNT_OF(faults) ? fault_count : COUNT_OF(faults));
    uintptr_t size = getpagesize();
    for (struct fault *fault = faults; fault < end; fault++) {
        bool in_run = false;
        for (struct fault *other = faults; other < end; other++)
            in_run |= other->reader && (other->page == fault->page + size || other->page + size == fault->page);
        if (fault->reader) ++*(in_run ? &fault->reader->in_runs : &fault->reader->alone);
    }
    fault_count = 0;
}

static bool record(int watch, int64_t offset, int64_t length) {
    int at = ADD(touch_count, 1);
    if (at < TOUCH_LIMIT) touches[at] = (struct touch){watch, offset, length};
    return at < TOUCH_LIMIT;
}

// Records a read, and returns whether it is to be answered with zeros. A small part that is
// asked for twice is taken for the file's index, which has to be read for real.
bool watched_read(int watch, int64_t offset, size_t length) {
    static uint64_t seen[4096];
    uint64_t place = (uint64_t)offset * WATCH_LIMIT + watch + 1, *entry = &seen[place * 0x9e3779b97f4a7c15 >> 52];
    if (watches[watch].blank && length <= INDEX_READ_LIMIT && *entry == place) return false;
    *entry = place;
    record(watch, offset, length);
    return watches[watch].blank;
}

// Records, as a touch with no length, the mapping of a descriptor whose reads give zeros. It is to fail, or the scout would read the file.
bool watched_map(int fd) {
    int watch = borrowed && fd >= 0 && fd < SCOUT_DESCRIPTORS && borrowed[fd].active ? borrowed[fd].watch : 0;
    if (!watch || !watches[watch - 1].blank) return false;
    record(watch - 1, 0, 0);
    return true;
}

static void on_fault(int signal, siginfo_t *info, void *context) {
    uintptr_t size = getpagesize(), page = (uintptr_t)info->si_addr & -size;
    for (int i = watch_count - 1; i >= 0 && signal == SIGSEGV; i--) {
        struct watch *watch = &watches[i];
        if (page < watch->start || page >= watch->end) continue;
        watch->exposed = true;
        bool data = !watch->blank || reads_data(INSTRUCTION(((ucontext_t *)context)->uc_mcontext), watch, page);
        bool page_only = !data || record(i, watch->offset + (page - watch->start), size);
        if (watch->blank) {
            uintptr_t start = page_only ? page : watch->start, end = page_only ? page + size : watch->end;
            if (SYS(mprotect, start, end - start, PROT_READ | PROT_WRITE) < 0) break;
            if (!data) memcpy((void *)page, watch->real + (page - watch->start), size);
        } else {
            if (SYS(mprotect, watch->start, watch->end - watch->start, watch->protection) < 0) break;
            watch->end = watch->start;  // one touch is enough, and a further fault here is a real one
        }
        return;
    }
    SYS(exit_group, 0);
}

bool watch_faults(void) {
    watches = sys_map(WATCH_LIMIT * sizeof *watches, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    return watches && sigaction(SIGSEGV, &action, NULL) == 0 && sigaction(SIGBUS, &action, NULL) == 0;
}

// Each returns the watch's number, or -1.
EXPORT int gofetch_watch_descriptor(int fd, bool blank) {
    if (watch_count == WATCH_LIMIT || fd < 0 || fd >= SCOUT_DESCRIPTORS) return -1;
    if (!borrowed[fd].active) borrowed[fd] = (struct borrowed){.active = true, .offset = SYS(lseek, fd, 0, SEEK_CUR)};
    watches[watch_count] = (struct watch){.blank = blank};
    return (borrowed[fd].watch = ++watch_count) - 1;
}

EXPORT int gofetch_watch_mapping(uintptr_t start, uintptr_t end, int64_t offset, int protection, bool blank) {
    int anonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    if (watch_count == WATCH_LIMIT) return -1;
    long length = end - start, real = blank ? SYS(mmap, NULL, length, PROT_NONE, anonymous & ~MAP_FIXED, -1, 0) : 0;
    if (real < 0 || SYS(mprotect, start, length, blank ? PROT_READ : PROT_NONE) < 0) return -1;
    if (blank) {
        if (SYS(mremap, start, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, real) < 0) return -1;
        if (SYS(mmap, start, length, PROT_NONE, anonymous, -1, 0) < 0) SYS(exit_group, 0);
        SYS(madvise, real, length, MADV_RANDOM);
    }
    watches[watch_count] = (struct watch){start, end, offset, blank, false, protection, (char *)real};
    return watch_count++;
}

static void hide(struct watch *watch) {
    if (watch->blank && watch->exposed) SYS(mprotect, watch->start, watch->end - watch->start, PROT_NONE);
    watch->exposed = false;
}

// Gives the touches since the last call, and hides the blank mappings again.
EXPORT int gofetch_touches(const struct touch **out) {
    int count = __atomic_exchange_n(&touch_count, 0, __ATOMIC_ACQ_REL);
    if (count > TOUCH_LIMIT) count = TOUCH_LIMIT;
    for (int i = 0; i < count; i++) hide(&watches[touches[i].watch]);
    for (unsigned i = 0; i < fault_count && i < COUNT_OF(faults); i++) hide(faults[i].watch);
    judge_readers();
    *out = touches;
    return count;
}
