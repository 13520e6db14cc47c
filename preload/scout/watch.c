// Records which parts of already open or mapped files a sample touches.
//
// A watched mapping is made unreadable, and each fault is a touch. A blank watch hands out zeros
// in place of the data, so that a sample's place in a large file is found without reading it.
#include "scout.h"

#define WATCH_LIMIT 65536
#define TOUCH_LIMIT 4096
#define INDEX_READ_LIMIT 8192

struct watch {
    uintptr_t start, end;  // both 0 for a descriptor
    int64_t offset;
    bool blank, exposed;
    int protection;  // a mapping's own
};

struct touch {
    int64_t watch, offset, length;
};

static struct watch *watches;
static int watch_count;
static struct touch touches[TOUCH_LIMIT];
static int touch_count;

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
    (void)context;
    uintptr_t size = getpagesize(), page = (uintptr_t)info->si_addr & -size;
    for (int i = watch_count - 1; i >= 0 && signal == SIGSEGV; i--) {
        struct watch *watch = &watches[i];
        if (page < watch->start || page >= watch->end) continue;
        bool page_only = record(i, watch->offset + (page - watch->start), size) && watch->blank;
        watch->exposed = true;
        if (watch->blank) {
            uintptr_t start = page_only ? page : watch->start, end = page_only ? page + size : watch->end;
            if (SYS(mprotect, start, end - start, PROT_READ | PROT_WRITE) < 0) break;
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
    if ((blank ? SYS(mmap, start, end - start, PROT_NONE, anonymous, -1, 0) : SYS(mprotect, start, end - start, PROT_NONE)) < 0)
        return -1;
    watches[watch_count] = (struct watch){start, end, offset, blank, false, protection};
    return watch_count++;
}

// Gives the touches since the last call, and hides the blank mappings again.
EXPORT int gofetch_touches(const struct touch **out) {
    int count = __atomic_exchange_n(&touch_count, 0, __ATOMIC_ACQ_REL);
    if (count > TOUCH_LIMIT) count = TOUCH_LIMIT;
    for (int i = 0; i < count; i++) {
        struct watch *watch = &watches[touches[i].watch];
        if (watch->blank && watch->exposed) SYS(mprotect, watch->start, watch->end - watch->start, PROT_NONE);
        watch->exposed = false;
    }
    *out = touches;
    return count;
}
