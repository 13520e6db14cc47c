// The inner loops of the decoded cache, for which Python's standard library has nothing as fast.
#include "../base/sys.h"

#define NH_BLOCK 1024

// UMAC's NH: turns each block of the data, the last padded with zeros, into 16 bytes. Under a random
// key of one block, two different blocks give the same bytes with a chance of 2^-64.
EXPORT void gofetch_compress(const uint8_t *data, int64_t size, const uint8_t *key, uint8_t *out) {
    for (int64_t at = 0; at < size; at += NH_BLOCK, out += 16) {
        uint8_t last[NH_BLOCK];
        const uint8_t *block = data + at;
        if (size - at < NH_BLOCK) block = memcpy(memset(last, 0, sizeof last), block, size - at);
        unsigned __int128 sum = 0;
        for (int i = 0; i < NH_BLOCK; i += 16) {
            uint64_t words[2], keys[2];
            memcpy(words, block + i, 16), memcpy(keys, key + i, 16);
            sum += (unsigned __int128)(words[0] + keys[0]) * (words[1] + keys[1]);
        }
        memcpy(out, &sum, 16);
    }
}

typedef uint8_t bytes16 __attribute__((vector_size(16)));

#ifdef __x86_64__
#include <cpuid.h>
#define SHUFFLING __attribute__((target("ssse3")))
static bool shuffles(void) {
    static int known;  // 0 until it is; asking the processor is slow in a virtual machine
    unsigned a, b, c = 0, d;
    if (!LOAD(known)) STORE(known, __get_cpuid(1, &a, &b, &c, &d) && c & bit_SSSE3 ? 1 : -1);
    return LOAD(known) > 0;
}
#else
#define SHUFFLING
static bool shuffles(void) { return true; }
#endif

SHUFFLING static int64_t widen_quickly(uint8_t *out, const uint8_t *in, int64_t pixels) {
    const bytes16 fourth = {0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 255};
    int64_t done = 0;
    for (bytes16 four; done + 6 <= pixels; done += 4) {  // 16 bytes are loaded for 12
        memcpy(&four, in + 3 * done, 16);
        four = __builtin_shufflevector(four, four, 0, 1, 2, 2, 3, 4, 5, 5, 6, 7, 8, 8, 9, 10, 11, 11) | fourth;
        memcpy(out + 4 * done, &four, 16);
    }
    return done;
}

// Spreads pixels of three bytes to the four that Pillow keeps them in. They may lie at the end of out.
EXPORT void gofetch_widen(uint8_t *out, const uint8_t *in, int64_t pixels) {
    for (int64_t i = shuffles() ? widen_quickly(out, in, pixels) : 0; i < pixels; i++) {
        memmove(out + 4 * i, in + 3 * i, 3);
        out[4 * i + 3] = 255;
    }
}

SHUFFLING static int64_t narrow_quickly(uint8_t *out, const uint8_t *in, int64_t pixels) {
    int64_t done = 0;
    for (bytes16 four; done + 6 <= pixels; done += 4) {  // 16 bytes are stored for 12
        memcpy(&four, in + 4 * done, 16);
        four = __builtin_shufflevector(four, four, 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 3, 7, 11, 15);
        memcpy(out + 3 * done, &four, 16);
    }
    return done;
}

// The reverse, between buffers that do not overlap.
EXPORT void gofetch_narrow(uint8_t *out, const uint8_t *in, int64_t pixels) {
    for (int64_t i = shuffles() ? narrow_quickly(out, in, pixels) : 0; i < pixels; i++) memcpy(out + 3 * i, in + 4 * i, 3);
}
