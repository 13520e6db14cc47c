// The job's side of the board: slots, the ring, and the bounded wait.
#include "board.h"

#include <linux/futex.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define WAIT_LIMIT (10 * SECOND)
#define WAIT_SLICE (SECOND / 10)
#define OVERDUE (SECOND / 4)  // the engine gives a heartbeat about every tenth of a second

enum state slot_look_up(struct key key, struct slot *slot) {
    if (!LOAD(board->published)) return NONE;
    struct slot *set = &board->slots[key.low % (SLOTS / WAYS) * WAYS];
    for (struct slot *way = set; way < set + WAYS; way++) {
        for (int tries = 0; tries < 64 && LOAD(way->key.low) == key.low; tries++) {
            uint32_t before = LOAD(way->sequence);
            *slot = *way;
            __atomic_thread_fence(__ATOMIC_ACQUIRE);
            if (before % 2 || LOAD(way->sequence) != before) continue;
            if (slot->key.low == key.low && slot->key.high == key.high) return slot->state;
            break;
        }
    }
    return NONE;
}

// Whether the slot's check may answer a call that was made at the given time.
bool slot_is_fresh(const struct slot *slot, int64_t at) {
    return slot->generation == LOAD(board->generation) && at - slot->checked <= slot->trust * (SECOND / 1000);
}

static __thread struct identity own_identity;

// It only labels events, so the child of a vfork may pass for its parent.
struct identity identity_of_thread(void) {
    if (!own_identity.process) own_identity = (struct identity){SYS(getpid, 0), SYS(gettid, 0)};
    return own_identity;
}

static void forget_identity(void) { own_identity.process = 0; }

__attribute__((constructor)) static void follow_forks(void) { pthread_atfork(NULL, NULL, forget_identity); }

static void write_cells(uint64_t first, size_t at, const char *bytes, size_t length) {
    while (length) {
        size_t room = CELL_TEXT - at % CELL_TEXT, size = length < room ? length : room;
        memcpy(board->ring[(first + at / CELL_TEXT) % CELLS].text + at % CELL_TEXT, bytes, size);
        at += size, bytes += size, length -= size;
    }
}

bool ring_post(enum event_kind kind, int64_t a, int64_t b, const char *text, size_t length) {
    if (length > NAME_LIMIT) length = NAME_LIMIT;
    struct identity self = identity_of_thread();
    struct event event = {kind, length, self.process, clock_now(), a, b, self.thread, own_rank, own_worker, 0};
    uint64_t cells = (sizeof event + length + CELL_TEXT - 1) / CELL_TEXT, first = LOAD(board->head);
    do {
        if ((int64_t)(first + cells - LOAD(board->tail)) > CELLS) {
            ADD(board->counters[DROPPED], 1);
            return false;
        }
    } while (!__atomic_compare_exchange_n(&board->head, &first, first + cells, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));
    write_cells(first, 0, (const char *)&event, sizeof event);
    write_cells(first, sizeof event, text, length);
    STORE(board->ring[first % CELLS].sequence, first + 1);
    // The engine may sleep for a tenth of a second, in which a burst could fill the ring.
    uint64_t waiting = first - LOAD(board->tail);
    if (waiting < CELLS / 8 && waiting + cells >= CELLS / 8) ADD(board->engine_wake, 1), SYS(futex, &board->engine_wake, FUTEX_WAKE, 1);
    return true;
}

// Events that only inform leave half of the ring to those that the job waits on.
bool ring_has_room(void) {
    if ((int64_t)(LOAD(board->head) - LOAD(board->tail)) < CELLS / 2) return true;
    ADD(board->counters[DROPPED], 1);
    return false;
}

// For how long the job has known the heartbeat to be overdue. The heartbeat's own age would also count
// a time in which both stood still, as in a suspended job or a paused machine.
int64_t engine_silence(int64_t at) {
    int64_t beat = LOAD(board->heartbeat);
    if (!beat) return INT64_MAX;  // no engine is left
    if (at - beat < OVERDUE) return 0;
    int64_t noticed = LOAD(board->silence_noticed);
    if (noticed <= beat) STORE(board->silence_noticed, noticed = at);
    return at - noticed;
}

bool board_worth_waiting(int64_t at) { return engine_silence(at) < HEARTBEAT_LIMIT && at >= LOAD(board->quiet_until); }

// Asks the engine for a file's slot and waits for it. The detail is the event's A. NONE means that the job should go on alone.
enum state slot_ask(enum event_kind kind, int64_t detail, const struct name *name, struct slot *slot) {
    int64_t began = clock_now(), at = began;
    uint64_t damaged = kind == DAMAGED ? detail : 0;
    uint32_t *wake_word = &board->wake_words[name->key.high % WAKE_WORDS], asked = 0, generation = 0;
    int64_t asked_at = 0;
    for (; board_worth_waiting(at); at = clock_now()) {
        uint32_t seen = LOAD(*wake_word);
        enum state state = slot_look_up(name->key, slot);
        if (state == LOCAL || state == IGNORE) return state;
        if ((state == SOURCE || (state == COPY && slot->serial != damaged)) && slot_is_fresh(slot, began)) return state;
        // That there was no copy is an answer to an ask for one to be made only if it came afterwards.
        if (state == UNCACHED && slot_is_fresh(slot, began) && ((kind == ASK && detail == UNKNOWN) || slot->checked >= began))
            return state;
        if (at - began > WAIT_LIMIT) {
            STORE(board->quiet_until, at + QUIET_TIME);
            break;
        }
        // The question is put again to a new engine, after a change of generation, and in case the answer was overwritten.
        if (asked != LOAD(board->incarnation) || generation != LOAD(board->generation) || at - asked_at > SECOND) {
            asked = LOAD(board->incarnation), generation = LOAD(board->generation), asked_at = at;
            if (!ring_post(kind, detail, began, name->text, name->length)) break;
            ADD(board->engine_wake, 1);
            SYS(futex, &board->engine_wake, FUTEX_WAKE, 1);
        }
        SYS(futex, wake_word, FUTEX_WAIT, seen, (&(struct timespec){.tv_nsec = WAIT_SLICE}));
    }
    return NONE;
}
