// Ends a scout that is of no more use, or that the job needs the room of.
//
// It is a thread, so that it acts while the scout waits for storage, and one that libc does not know of.
#include "scout.h"

#include <sched.h>
#include <stdlib.h>

#define INTERVAL (SECOND / 50)
#define HANDLERS_LIMIT (2 * SECOND)
#define TEXT_LIMIT 8192

static const struct terms *terms;
static struct start *start;
static pid_t job;

// The text begins with a newline, so that a key can name the start of any line.
static void read_text(const char *path, char text[TEXT_LIMIT]) {
    int fd = SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    long length = fd < 0 ? 0 : SYS(read, fd, text + 1, TEXT_LIMIT - 2);
    if (fd >= 0) SYS(close, fd);
    text[0] = '\n', text[1 + (length > 0 ? length : 0)] = 0;
}

static int64_t number_after(const char *text, const char *key) {
    const char *at = strstr(text, key);
    if (!at) return -1;
    at += strlen(key);
    at += strspn(at, " \t\n");
    return *at >= '0' && *at <= '9' ? strtoll(at, NULL, 10) : -1;
}

// The number that follows the key in a small file, or -1.
EXPORT int64_t gofetch_number(const char *path, const char *key) {
    char text[TEXT_LIMIT];
    read_text(path, text);
    return number_after(text, key);
}

// A gauge that cannot be read shows no limit.
EXPORT int64_t gofetch_room(const struct gauge *gauge) {
    char text[TEXT_LIMIT];
    int64_t room = gauge->base;
    for (const struct reading *r = gauge->readings; r < gauge->readings + COUNT_OF(gauge->readings) && r->path; r++) {
        if (r == gauge->readings || strcmp(r->path, r[-1].path)) read_text(r->path, text);
        int64_t number = number_after(text, r->key);
        if (number < 0) return INT64_MAX;
        room += r->scale * number;
    }
    return room;
}

static bool may_go_on(void) {
    for (int64_t i = 0; i < terms->gauge_count; i++) {
        if (gofetch_room(&terms->gauges[i]) >= 0) continue;
        STORE(start->short_of, i + 1);
        return false;
    }
    int64_t began = LOAD(start->handlers_began);
    return !(began && clock_now() - began > HANDLERS_LIMIT) && !LOAD(start->dismissed) && SYS(kill, job, 0) == 0;
}

static int watch(void *unused) {
    (void)unused;
    do SYS(nanosleep, &(struct timespec){.tv_nsec = INTERVAL});
    while (may_go_on());
    return SYS(exit_group, 0);
}

// Call with all signals blocked, which they then stay for the thread.
bool start_watchdog(const struct terms *own_terms, struct start *own_start, pid_t own_job, void *stack_end) {
    terms = own_terms, start = own_start, job = own_job;
    return clone(watch, stack_end, CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD, NULL) > 0;
}
