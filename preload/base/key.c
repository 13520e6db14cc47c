// Turns a path as the job gave it into a normalized name and a key.
#include "board.h"

static inline uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static inline void mix(uint64_t v[4], int rounds) {
    while (rounds--) {
        v[0] += v[1], v[1] = rotate(v[1], 13) ^ v[0], v[0] = rotate(v[0], 32);
        v[2] += v[3], v[3] = rotate(v[3], 16) ^ v[2];
        v[0] += v[3], v[3] = rotate(v[3], 21) ^ v[0];
        v[2] += v[1], v[1] = rotate(v[1], 17) ^ v[2], v[2] = rotate(v[2], 32);
    }
}

// SipHash-2-4 with 128 bits of output, keyed by the board's token.
struct key key_of(const void *text, size_t length) {
    struct key k = board->token;
    uint64_t v[4] = {k.low ^ 0x736f6d6570736575, k.high ^ 0x646f72616e646f6d ^ 0xee, k.low ^ 0x6c7967656e657261,
                     k.high ^ 0x7465646279746573};
    for (size_t at = 0; at <= length; at += 8) {
        uint64_t word = 0;
        if (length - at >= 8) {
            memcpy(&word, (const char *)text + at, 8);
        } else {
            memcpy(&word, (const char *)text + at, length - at);
            word |= (uint64_t)length << 56;
        }
        v[3] ^= word, mix(v, 2), v[0] ^= word;
    }
    v[2] ^= 0xee, mix(v, 4);
    k.low = v[0] ^ v[1] ^ v[2] ^ v[3];
    v[1] ^= 0xdd, mix(v, 4);
    k.high = v[0] ^ v[1] ^ v[2] ^ v[3];
    return k;
}

// Writes the absolute path of a folder, without a final slash, and returns its length or -1.
static long folder_path(char *out, int folder) {
    long length;
    if (folder == AT_FDCWD) {
        length = SYS(getcwd, out, NAME_LIMIT) - 1;
    } else {
        length = SYS(readlinkat, AT_FDCWD, fd_path(folder).text, out, NAME_LIMIT);
    }
    if (length < 1 || out[0] != '/') return -1;
    return length == 1 ? 0 : length;
}

// Fails for a path that is too long, or whose ending ("a/", "a/.") can only mean a folder.
bool path_normalize(struct name *name, int folder, const char *path) {
    if (!path || !*path) return false;
    long length = *path == '/' ? 0 : folder_path(name->text, folder);
    if (length < 0) return false;
    for (;;) {
        const char *end = strchrnul(path, '/');
        long size = end - path;
        if (size == 0 || (size == 1 && *path == '.')) {
            if (!*end) return false;
        } else {
            if (length + 1 + size > NAME_LIMIT) return false;
            name->text[length++] = '/';
            memcpy(name->text + length, path, size);
            length += size;
        }
        if (!*end) break;
        path = end + 1;
    }
    name->text[length] = 0;
    name->length = length;
    name->key = key_of(name->text, length);
    return true;
}

enum place { AT_START, AT_END, ANYWHERE };

static bool has_any(const struct name *name, enum place place, const char *const *parts, size_t count) {
    for (const char *const *part = parts; part < parts + count; part++) {
        size_t length = strlen(*part);
        if (length > name->length) continue;
        if (place == ANYWHERE ? strstr(name->text, *part) != NULL
                              : !memcmp(name->text + (place == AT_END ? name->length - length : 0), *part, length))
            return true;
    }
    return false;
}

#define HAS(place, table)                             \
    ({                                                \
        static const char *const parts[] = table;     \
        has_any(name, place, parts, COUNT_OF(parts)); \
    })

// False for code and for the system's own files: protocol.NotData and protocol.OfTheSystem.
bool path_may_be_data(const struct name *name) {
    return !(HAS(ANYWHERE, NOT_DATA_PARTS) || HAS(AT_END, NOT_DATA_SUFFIXES) ||
             (HAS(AT_START, NOT_DATA_FOLDERS) && !HAS(AT_START, DATA_FOLDERS)) || HAS(AT_START, SYSTEM_FOLDERS) ||
             HAS(AT_END, SYSTEM_SUFFIXES) || HAS(ANYWHERE, SYSTEM_PARTS));
}
