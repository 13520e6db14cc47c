// The job's side of the board's table of extents. internal/protocol/extents.go is the engine's.
#include "board.h"

#include <linux/futex.h>

#define ENTRY_WAIT (3 * SECOND)

// Extents are listed under all that shows which bytes a file has, so they need no withdrawing when it changes.
uint64_t extent_version(const struct slot *source) {
    uint64_t facts[] = {source->device, source->inode, source->size, source->modified, source->changed};
    return key_of(facts, sizeof facts).low | 1;
}

static bool find(uint64_t version, unsigned level, uint64_t cell, int64_t offset, struct extent *found) {
    enum { SETS = EXTENTS / EXTENT_WAYS / 2 };
    size_t half = level && level < CHUNK_LEVEL ? 0 : SETS;
    struct extent *set = &board->extents[(half + scramble(version + (cell << 6 | level)) % SETS) * EXTENT_WAYS];
    for (struct extent *way = set; way < set + EXTENT_WAYS; way++) {
        for (int tries = 0; tries < 64 && LOAD(way->version) == version; tries++) {
            uint32_t before = LOAD(way->sequence);
            *found = *way;
            __atomic_thread_fence(__ATOMIC_ACQUIRE);
            if (before % 2 || LOAD(way->sequence) != before) continue;
            if (found->version == version && found->level == level && (!level || (uint64_t)(offset - found->offset) < (uint64_t)found->length))
                return true;
            break;
        }
    }
    return false;
}

bool extent_of_file(uint64_t version, struct extent *entry) { return LOAD(board->published) && find(version, 0, 0, 0, entry); }

// Finds the largest extent that holds an offset of the file with this entry.
bool extent_at(const struct extent *entry, int64_t offset, unsigned least_level, struct extent *found) {
    for (uint64_t levels = (uint64_t)entry->offset >> least_level << least_level; levels;) {
        unsigned level = 63 - __builtin_clzll(levels);
        uint64_t cell = offset >> level;
        if (find(entry->version, level, cell, offset, found)) return true;
        if (level < CHUNK_LEVEL && cell && find(entry->version, level, cell - 1, offset, found)) return true;
        levels ^= 1ULL << level;
    }
    return false;
}

// Waits for the entry that the engine makes for a file of which it has just been told.
void extent_await_file(uint64_t version) {
    uint32_t *wake_word = &board->wake_words[version % WAKE_WORDS];
    ADD(board->engine_wake, 1);
    SYS(futex, &board->engine_wake, FUTEX_WAKE, 1);
    struct extent entry;
    for (int64_t began = clock_now(), at = began; board_worth_waiting(at); at = clock_now()) {
        uint32_t seen = LOAD(*wake_word);
        if (extent_of_file(version, &entry)) return;
        if (at - began > ENTRY_WAIT) return;
        SYS(futex, wake_word, FUTEX_WAIT, seen, (&(struct timespec){.tv_nsec = SECOND / 10}));
    }
}
