// What the Python hooks call (python/gofetch/_runtime/native.py).
#include "redirect/redirect.h"

#include <linux/futex.h>
#include <stdlib.h>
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

EXPORT uint32_t gofetch_unplanned(void) { return LOAD(board->unplanned); }

EXPORT int64_t gofetch_memory_budget(void) { return LOAD(board->memory_budget); }

EXPORT int64_t gofetch_last_opened(void) { return LOAD(open_counts.last_key); }

EXPORT int64_t gofetch_opened_count(void) { return LOAD(open_counts.opened); }

// From now on the keys of this process's opens are kept. Returns how many of the latest are, which is 0 with no memory.
EXPORT int64_t gofetch_record_opens(void) {
    if (!LOAD(open_counts.keys)) STORE(open_counts.keys, calloc(RECORDED_OPENS, sizeof *open_counts.keys));
    return LOAD(open_counts.keys) ? RECORDED_OPENS : 0;
}

// Copies the keys of so many opens, from the one that had so many before it.
EXPORT void gofetch_opened_keys(uint64_t *out, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = LOAD(open_counts.keys[(first + i) % RECORDED_OPENS]);
}

EXPORT int64_t gofetch_key(const char *name) { return key_of(name, strlen(name)).low; }

// Whether a file could be opened with no wait for its source.
EXPORT bool gofetch_is_ready(const char *name) {
    struct slot slot;
    enum state state = slot_look_up(key_of(name, strlen(name)), &slot);
    return state == LOCAL || state == IGNORE || (state == COPY && slot_is_fresh(&slot, clock_now()));
}

// The bytes of the forecast with this key, or NULL. To claim one takes the place of the oldest.
EXPORT void *gofetch_forecast(int64_t key, bool claim) {
    struct forecast *found = board->forecasts;
    for (struct forecast *other = found + 1; other < board->forecasts + FORECASTS && LOAD(found->key) != key; other++)
        if (LOAD(other->key) == key || LOAD(other->claimed) < LOAD(found->claimed)) found = other;
    if (claim) STORE(found->claimed, clock_now()), STORE(found->key, key);
    return LOAD(found->key) == key ? found->bytes : NULL;
}

// Says whether this thread is fetching a sample, and returns what was said before.
EXPORT bool gofetch_fetching(bool fetching) {
    bool before = fetching_sample;
    fetching_sample = fetching;
    ADD(samples_under_way, fetching - before);
    changes_notice();
    return before;
}

// Says which of its loader's workers this process is.
EXPORT void gofetch_worker(int32_t worker) { own_worker = worker; }

EXPORT void gofetch_post(int kind, int64_t a, int64_t b, const char *text) { ring_post(kind, a, b, text, strlen(text)); }

// Counts a batch that the loop has received after waiting so long.
EXPORT void gofetch_received(int64_t plan, int64_t batches, int64_t waited) {
    changes_notice();
    account_received();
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
    account_made(samples, time);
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

// Says that the job is about to read all of a file, and waits a short while for its copy, unless told not to.
// Returns whether the answer is still to come. `began` is 0 at the first call for a file.
EXPORT bool gofetch_expect_entire(const char *path, int64_t *began, bool wait) {
    struct name name;
    struct slot slot;
    if (scouting || fetching_sample || !board_worth_waiting(clock_now())) return false;
    if (!path_normalize(&name, AT_FDCWD, path) || !path_may_be_data(&name)) return false;
    if (!*began) *began = clock_now();
    uint32_t *wake_word = &board->wake_words[name.key.high % WAKE_WORDS], seen = LOAD(*wake_word);
    enum state state = slot_look_up(name.key, &slot);
    if (state == LOCAL || state == IGNORE) return false;
    if (state == COPY ? slot_is_fresh(&slot, *began) : state == SOURCE && slot.checked >= *began) return false;
    if (!ring_post(ASK, ENTIRE, *began, name.text, name.length)) return false;
    ADD(board->engine_wake, 1);
    SYS(futex, &board->engine_wake, FUTEX_WAKE, 1);
    if (wait) TIMED(WAITS_FOR_ENGINE, SYS(futex, wake_word, FUTEX_WAIT, seen, (&(struct timespec){.tv_nsec = SECOND / 4})));
    return true;
}

// Sends one message over a connection of its own, so that the job keeps no descriptor.
EXPORT bool gofetch_send(const char *message, size_t length) {
    if (engine_silence(clock_now()) > HEARTBEAT_LIMIT) return false;
    int fd = socket_connect(board->socket);
    if (fd < 0) return false;
    for (bool connected = true; connected && length;) {
        long sent = SYS(sendto, fd, message, length, MSG_NOSIGNAL);
        if (sent > 0) message += sent, length -= sent;
        connected = sent > 0 || (sent == -EINTR && engine_silence(clock_now()) < HEARTBEAT_LIMIT);
    }
    SYS(close, fd);
    return length == 0;
}
