// Tells a Python job's hooks when opens that no loader made keep waiting for storage, and which files came last.
//
// Such a job has called nothing that could be hooked. Python is therefore asked to call the hooks itself, on its main
// thread and between two steps, as it calls a signal's handler.
#include "redirect.h"

#include <dlfcn.h>

enum { FIRST_CALL_AFTER = 24, KEPT = 48, KEPT_LENGTH = 1024 };

int samples_under_way;
static int64_t opens, stalls, due = FIRST_CALL_AFTER;
static char names[KEPT][KEPT_LENGTH];

static struct {
    int (*is_initialized)(void);
    int (*add_pending_call)(int (*)(void *), void *);
    void *(*modules)(void);
    void *(*item)(void *, const char *);
    void *(*call_method)(void *, const char *, const char *, ...);
    void (*release)(void *);
    int (*error_is)(void *);
    void (*clear_error)(void);
    void **recursion_error;
} python;

// An open may be made in a signal handler, where dlsym is not safe.
__attribute__((constructor)) static void find_python(void) {
    if (!(python.is_initialized = dlsym(RTLD_DEFAULT, "Py_IsInitialized"))) return (void)dlerror();
    python.add_pending_call = dlsym(RTLD_DEFAULT, "Py_AddPendingCall");
    python.modules = dlsym(RTLD_DEFAULT, "PyImport_GetModuleDict");
    python.item = dlsym(RTLD_DEFAULT, "PyDict_GetItemString");
    python.call_method = dlsym(RTLD_DEFAULT, "PyObject_CallMethod");
    python.release = dlsym(RTLD_DEFAULT, "Py_DecRef");
    python.error_is = dlsym(RTLD_DEFAULT, "PyErr_ExceptionMatches");
    python.clear_error = dlsym(RTLD_DEFAULT, "PyErr_Clear");
    python.recursion_error = dlsym(RTLD_DEFAULT, "PyExc_RecursionError");
    dlerror();
}

// An error that comes back is one of the job's signal handlers', unless the stack had no room for the call.
static int call_hooks(void *unused) {
    (void)unused;
    if (scouting || !python.is_initialized()) return 0;
    void *hooks = python.item(python.modules(), "_gofetch._runtime.startup");
    if (!hooks && !(hooks = python.item(python.modules(), "gofetch._runtime.startup"))) return 0;
    STORE(due, LOAD(stalls) + FIRST_CALL_AFTER);
    void *result = python.call_method(hooks, "stalled", NULL);
    if (result) return python.release(result), 0;
    return python.error_is(*python.recursion_error) ? (python.clear_error(), 0) : -1;
}

// Threads may spoil each other's names, which then match nothing.
void stalls_follow_open(const struct name *name, bool stalled) {
    if (!python.add_pending_call || LOAD(samples_under_way) || name->length >= KEPT_LENGTH) return;
    memcpy(names[ADD(opens, 1) % KEPT], name->text, name->length + 1);
    if (!stalled) return;
    int64_t count = ADD(stalls, 1) + 1, was_due = LOAD(due);
    if (count < was_due || !__atomic_compare_exchange_n(&due, &was_due, 2 * count, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) return;
    KEEP_ERRNO;
    if (python.is_initialized()) python.add_pending_call(call_hooks, NULL);
}

// The file of the open that came so many before the latest, or NULL.
EXPORT const char *gofetch_opened_name(int age) { return age < KEPT && age < LOAD(opens) ? names[(LOAD(opens) - 1 - age) % KEPT] : NULL; }

EXPORT void gofetch_call_after_stalls(int64_t more) { STORE(due, LOAD(stalls) + more); }
