// Reports the ranges that the job reads, for the trace and the predictors.
#include "redirect.h"

#define TRACED_LIMIT 4096  // reads through a higher descriptor are not recorded

// Reads that follow on from each other are reported as one. Threads that share a descriptor may
// garble a range, which is only a hint.
static struct traced {
    uint64_t key;  // the low half of the path's, or 0
    int64_t start, end;
    pid_t reader;
} traced[TRACED_LIMIT];

static int traced_end;

static void report_range(struct traced *file) {
    int64_t length = file->end - file->start;
    // After a fork, the range is for the parent to report.
    if (length > 0 && file->reader == identity_of_thread().process && ring_has_room())
        ring_post(READ, file->key, file->start, (const char *)&length, sizeof length);
    file->start = file->end = -1;
}

// Says which file a descriptor leads to from now on, or with a key of 0, that it leads to none that matters.
void trace_reads(int fd, uint64_t key) {
    if (fd < 0 || fd >= TRACED_LIMIT || scouting || (!key && !traced[fd].key)) return;
    report_range(&traced[fd]);
    traced[fd].key = key;
    if (fd >= traced_end) traced_end = fd + 1;
}

// The offset may be OWN_OFFSET.
void trace_read(int fd, int64_t offset, ssize_t length) {
    if (!traced_end || fd < 0 || fd >= TRACED_LIMIT || length <= 0 || !traced[fd].key || scouting) return;
    struct traced *file = &traced[fd];
    if (offset < 0) offset = SYS(lseek, fd, 0, SEEK_CUR) - length;
    if (offset < 0) {
        trace_reads(fd, 0);  // a pipe or a socket
        return;
    }
    if (offset != file->end) {
        report_range(file);
        file->start = offset, file->reader = identity_of_thread().process;
    }
    file->end = offset + length;
}

__attribute__((destructor)) static void report_last_ranges(void) {
    for (int fd = 0; fd < traced_end; fd++) trace_reads(fd, 0);
}
