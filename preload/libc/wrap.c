// Finds the functions behind the wrappers.
#include "wrap.h"

extern struct next __start_next_symbols[] __attribute__((visibility("hidden")));
extern struct next __stop_next_symbols[] __attribute__((visibility("hidden")));

void next_resolve(struct next *next) {
    int saved = errno;
    next->address = dlsym(RTLD_NEXT, next->name);
    if (!next->address) dlerror();
    STORE(next->resolved, true);
    errno = saved;
}

// Wrappers are called between fork and exec, and in signal handlers, where dlsym is not safe.
__attribute__((constructor)) static void resolve_all(void) {
    for (struct next *next = __start_next_symbols; next < __stop_next_symbols; next++) next_resolve(next);
}
