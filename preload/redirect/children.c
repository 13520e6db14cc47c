// Tells the children whose changes were recorded from those that ran without the interposer.
//
// A process is followed from when it forks or the interposer starts in it, until it calls exec.
// When a child that was not followed has been waited for, every check of a source counts as too old.
#include "redirect.h"

#include <link.h>
#include <pthread.h>
#include <stdlib.h>

// An entry of board->processes holds a pid, its parent's and whether it is followed.
// Another process may take its place, and a child with no entry counts as not followed.
static uint64_t entry_for(uint64_t pid, uint64_t parent, bool followed) { return pid << 32 | parent << 1 | followed; }
static pid_t pid_of(uint64_t entry) { return entry >> 32; }
static pid_t parent_of(uint64_t entry) { return (uint32_t)entry >> 1; }
static bool is_followed(uint64_t entry) { return entry & 1; }

void children_set_followed(bool followed) {
    if (!board || scouting) return;
    pid_t pid = SYS(getpid, 0);
    STORE(board->processes[pid % PROCESSES], entry_for(pid, SYS(getppid, 0), followed));
}

static bool is_gone(pid_t pid) { return SYS(kill, pid, 0) == -ESRCH; }

static void clear(uint64_t *place, uint64_t entry) {
    __atomic_compare_exchange_n(place, &entry, 0, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

static void after_wait(bool followed) {
    if (!followed) {
        ADD(board->generation, 1);
        ADD(board->unfollowed, 1);
        ADD(board->changes, 1);
    }
    changes_notice();
}

void child_waited_for(pid_t pid) {
    if (!board || scouting || pid <= 0) return;
    uint64_t *place = &board->processes[pid % PROCESSES], entry = LOAD(*place);
    if (pid_of(entry) == pid && is_gone(pid)) clear(place, entry);
    after_wait(pid_of(entry) == pid && is_followed(entry));
}

// system and pclose do not say which child they have waited for. It is among those that are gone.
void shell_waited_for(void) {
    if (!board || scouting) return;
    pid_t self = SYS(getpid, 0);
    int gone = 0, followed = 0;
    for (uint64_t *place = board->processes; place < board->processes + PROCESSES; place++) {
        uint64_t entry = LOAD(*place);
        if (parent_of(entry) != self || !is_gone(pid_of(entry))) continue;
        gone++, followed += is_followed(entry);
        clear(place, entry);
    }
    after_wait(gone && followed == gone);
}

// A Go program makes its system calls itself, even when it is linked with libc. Its linker signs it with a note.
static int find_go_note(struct dl_phdr_info *program, size_t size, void *found) {
    (void)size;
    for (const Elf64_Phdr *part = program->dlpi_phdr; part < program->dlpi_phdr + program->dlpi_phnum; part++) {
        if (part->p_type != PT_NOTE || part->p_align > 4) continue;
        const char *notes = (const char *)(program->dlpi_addr + part->p_vaddr);
        for (size_t at = 0; at + sizeof(Elf64_Nhdr) + 4 <= part->p_memsz;) {
            const Elf64_Nhdr *note = (const Elf64_Nhdr *)(notes + at);
            if (!memcmp(note + 1, "Go", 3)) *(bool *)found = true;
            at += sizeof *note + ((note->n_namesz + 3UL) & ~3UL) + ((note->n_descsz + 3UL) & ~3UL);
        }
    }
    return 1;  // the program comes first, and its libraries do not matter
}

static void after_fork(void) { children_set_followed(true); }

// It runs after the constructor that attaches.
__attribute__((constructor)) static void follow_process(void) {
    pthread_atfork(NULL, NULL, after_fork);
    if (!board) return;
    int saved = errno;
    bool go = false;
    dl_iterate_phdr(find_go_note, &go);
    const char *preloaded = getenv("LD_PRELOAD");
    bool from_start = preloaded && strstr(preloaded, "libgofetch");
    children_set_followed(from_start && !go);
    files_set_vforks_seen(from_start);
    inherit_all(!from_start);
    errno = saved;
}
