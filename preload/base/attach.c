// Finds and maps the board: by its path, or from the supervisor where a namespace hides that path.
#include "board.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#define SOCKET_SECONDS 2

struct board *board;
int32_t own_rank = -1, own_worker = -1;
bool in_namespace;

extern int Py_IsInitialized(void) __attribute__((weak));

static void find_rank(void) {
    static const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "LOCAL_RANK"};
    for (size_t i = 0; i < COUNT_OF(variables) && own_rank < 0; i++) {
        const char *value = getenv(variables[i]);
        if (value && *value >= '0' && *value <= '9') own_rank = atoi(value);
    }
}

// Whether this is a Python that will find the hooks' sitecustomize. -I, -E and -S keep it from looking.
static bool loads_python_hooks(char **arguments) {
    const char *search_path = getenv("PYTHONPATH");
    if (!Py_IsInitialized || !search_path || !strstr(search_path, "/_boot") || !*arguments) return false;
    while (*++arguments && **arguments == '-') {
        const char *option = strpbrk(*arguments, "IEScmWX");  // the last four take a value
        if (option && strchr("IES", *option)) return false;
        if (option && (strchr("cm", *option) || (!option[1] && !*++arguments))) break;
    }
    return true;
}

int socket_connect(const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strnlen(name, sizeof address.sun_path);
    memcpy(address.sun_path, name, length);
    if (address.sun_path[0] == '@') address.sun_path[0] = 0;
    int fd = SYS(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return -1;
    struct timeval limit = {.tv_sec = SOCKET_SECONDS};
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (SYS(setsockopt, fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0 &&
        SYS(setsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0 &&
        SYS(connect, fd, &address, sizeof address.sun_family + length) == 0 &&
        SYS(getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid())
        return fd;
    SYS(close, fd);
    return -1;
}

static bool could_be_board(const struct stat *file) {
    return S_ISREG(file->st_mode) && file->st_size == sizeof *board && file->st_uid == geteuid();
}

// The path may by now lead to another process's file, so it is opened only if it looks right.
static int open_path(const char *path) {
    struct stat file;
    if (SYS(newfstatat, AT_FDCWD, path, &file, 0) < 0 || !could_be_board(&file)) return -1;
    return SYS(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
}

// Trades the token for the board's descriptor.
static int ask_supervisor(uint64_t token) {
    char name[sizeof HANDOUT_PREFIX + 8], byte;
    snprintf(name, sizeof name, HANDOUT_PREFIX "%x", (uint32_t)token);
    int connection = socket_connect(name), fd = -1;
    if (connection < 0) return -1;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec data = {&byte, 1};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = CMSG_LEN(sizeof fd)};
    long got = SYS(sendto, connection, &token, sizeof token, MSG_NOSIGNAL) == sizeof token ? -EINTR : 0;
    for (int64_t began = clock_now(); got == -EINTR && clock_now() - began < SOCKET_SECONDS * SECOND;)
        got = SYS(recvmsg, connection, &message, MSG_CMSG_CLOEXEC);
    SYS(close, connection);
    struct cmsghdr *rights = (struct cmsghdr *)control;
    if (got == 1 && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof fd)) memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    return fd;
}

// Closes the descriptor. A token of 0 accepts whichever daemon owns the file.
static struct board *map_board(int fd, uint64_t token) {
    if (fd < 0) return NULL;
    struct stat file;
    struct board *found = NULL;
    if (SYS(fstat, fd, &file) == 0 && could_be_board(&file)) found = sys_map(sizeof *found, PROT_READ | PROT_WRITE, MAP_SHARED, fd);
    SYS(close, fd);
    if (!found || (found->magic == BOARD_MAGIC && (!token || found->token.low == token))) return found;
    SYS(munmap, found, sizeof *found);
    return NULL;
}

bool board_attach(const char *address) {
    const char *path = address ? strchr(address, ':') : NULL;
    if (board || !path) return board;
    uint64_t token = strtoull(address, NULL, 16);
    struct board *found = map_board(open_path(path + 1), token);
    if (!found && token) in_namespace = (found = map_board(ask_supervisor(token), token)) != NULL;
    if (!found) return false;
    find_rank();
    ADD(found->attached, 1);
    board = found;
    return true;
}

// It runs before the other constructors, which need to know whether there is a board.
__attribute__((constructor(101))) static void attach_at_start(int count, char **arguments) {
    (void)count;
    int saved = errno;
    if (board_attach(getenv(BOARD_VARIABLE)) && loads_python_hooks(arguments)) ADD(board->attached_pythons, 1);
    errno = saved;
}

bool cache_out_of_view(void) {
    static const char sentence[] = "the job cannot see the cache directory; bind it into the container at the same path";
    static bool said;
    if (!in_namespace || SYS(faccessat, AT_FDCWD, board->copies, F_OK) == 0) return false;
    STORE(board->quiet_until, clock_now() + 60 * SECOND);  // a wait for a copy would gain nothing
    if (!LOAD(said)) STORE(said, ring_post(NOTE, 0, 0, sentence, sizeof sentence - 1));
    return true;
}
