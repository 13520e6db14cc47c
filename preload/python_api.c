// What the Python hooks call (python/gofetch/_runtime/native.py).
#include "redirect/redirect.h"

#include <sys/socket.h>

EXPORT bool gofetch_attach(const char *address) {
    if (board) return true;
    if (board_attach(address)) inherit_all(true);
    return board;
}

// Changes whenever the job's plans have to be sent again.
EXPORT uint32_t gofetch_incarnation(void) { return LOAD(board->incarnation) + LOAD(board->replans); }

EXPORT uint32_t gofetch_resting(void) { return LOAD(board->resting); }

EXPORT uint32_t gofetch_background_state(void) { return LOAD(board->background_state); }

EXPORT int64_t gofetch_memory_budget(void) { return LOAD(board->memory_budget); }

EXPORT int64_t gofetch_last_opened(void) { return LOAD(open_counts.last_key); }

EXPORT int64_t gofetch_opened_count(void) { return LOAD(open_counts.opened); }

EXPORT int64_t gofetch_key(const char *name) { return key_of(name, strlen(name)).low; }

// Says whether this thread is fetching a sample, and returns what was said before.
EXPORT bool gofetch_fetching(bool fetching) {
    bool before = fetching_sample;
    fetching_sample = fetching;
    changes_notice();
    return before;
}

// Says which of its loader's workers this process is.
EXPORT void gofetch_worker(int32_t worker) { own_worker = worker; }

EXPORT void gofetch_post(int kind, int64_t a, int64_t b, const char *text) { ring_post(kind, a, b, text, strlen(text)); }

// Counts a batch that the loop has received after waiting so long.
EXPORT void gofetch_received(int64_t plan, int64_t batches, int64_t waited) {
    changes_notice();
    ADD(board->counters[BATCHES], 1);
    ADD(board->counters[LOOP_WAIT], waited);
    if (plan) ring_post(PROGRESS, plan, batches, "", 0);
}

// A reader's current plan, and the word that dismisses its scout. Either may be 0.
struct ending {
    int64_t owner, plan, *dismissed;
};

// Says, once, that the reader has stopped. A fork's copy of the reader ends nothing.
// The second argument makes it fit to be a weak reference's callback.
EXPORT void gofetch_end_plan(struct ending *ending, void *unused) {
    (void)unused;
    if (scouting || ending->owner != SYS(getpid, 0)) return;
    if (ending->dismissed) STORE(*ending->dismissed, 1);
    if (ending->plan) ring_post(ENDED, ending->plan, 0, "", 0);
    ending->plan = 0;
}

// Counts samples that a dataset has made, in so much time and processor time.
EXPORT void gofetch_made(int64_t samples, int64_t time, int64_t processor_time) {
    ADD(board->counters[SAMPLES], samples);
    ADD(board->counters[SAMPLE_TIME], time);
    ADD(board->counters[SAMPLE_CPU], processor_time);
}

EXPORT void gofetch_workers(int64_t workers) { STORE(board->counters[WORKERS], workers); }

EXPORT int64_t gofetch_counter(uint8_t counter) { return LOAD(board->counters[counter]); }

EXPORT void gofetch_count(uint8_t counter, int64_t amount) { ADD(board->counters[counter], amount); }

// Writes a path's name to out, which has room for NAME_LIMIT bytes, and returns its length or 0.
EXPORT size_t gofetch_normalize(const char *path, char *out) {
    struct name name;
    if (!path_normalize(&name, AT_FDCWD, path)) return 0;
    memcpy(out, name.text, name.length);
    return name.length;
}

// Sends one message over a connection of its own, so that the job keeps no descriptor.
EXPORT bool gofetch_send(const char *message, size_t length) {
    if (clock_now() - LOAD(board->heartbeat) > HEARTBEAT_LIMIT) return false;
    int fd = socket_connect(board->socket);
    if (fd < 0) return false;
    for (bool connected = true; connected && length;) {
        long sent = SYS(sendto, fd, message, length, MSG_NOSIGNAL);
        if (sent > 0) message += sent, length -= sent;
        connected = sent > 0 || (sent == -EINTR && clock_now() - LOAD(board->heartbeat) < HEARTBEAT_LIMIT);
    }
    SYS(close, fd);
    return length == 0;
}
