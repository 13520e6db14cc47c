// Wrappers for the calls, other than reads and waits for children, by which a process hears from another.
// That one may have changed a file, and no wrapper sees the next use of a mapping. A sleep counts too: chunks may have come meanwhile.
#include "wrap.h"

#define WAIT(what, pass_on)                        \
    {                                              \
        __auto_type result = TIMED(what, pass_on); \
        changes_notice();                          \
        return result;                             \
    }

#define RECEIVE(pass_on) WAIT(IDLES, pass_on)
#define SLEEP(pass_on) WAIT(SLEEPS, (scout_sleeps(), pass_on))

WRAP(ssize_t, recv, int fd, void *to, size_t size, int flags) RECEIVE(NEXT(recv)(fd, to, size, flags))
WRAP(ssize_t, __recv_chk, int fd, void *to, size_t size, size_t room, int flags)
RECEIVE(NEXT(__recv_chk)(fd, to, size, room, flags))
WRAP(ssize_t, recvfrom, int fd, void *to, size_t size, int flags, void *peer, void *peer_size)
RECEIVE(NEXT(recvfrom)(fd, to, size, flags, peer, peer_size))
WRAP(ssize_t, recvmsg, int fd, void *message, int flags) RECEIVE(NEXT(recvmsg)(fd, message, flags))

WRAP(int, sem_wait, void *semaphore) RECEIVE(NEXT(sem_wait)(semaphore))
WRAP(int, sem_trywait, void *semaphore) {
    int result = NEXT(sem_trywait)(semaphore);
    return changes_notice(), result;
}
WRAP(int, sem_timedwait, void *semaphore, const struct timespec *until) RECEIVE(NEXT(sem_timedwait)(semaphore, until))
WRAP(int, sem_clockwait, void *semaphore, clockid_t clock, const struct timespec *until)
RECEIVE(NEXT(sem_clockwait) ? NEXT(sem_clockwait)(semaphore, clock, until) : as_libc(-ENOSYS))

WRAP(int, nanosleep, const struct timespec *time, struct timespec *left) SLEEP(NEXT(nanosleep)(time, left))
WRAP(int, clock_nanosleep, clockid_t clock, int flags, const struct timespec *time, struct timespec *left)
SLEEP(NEXT(clock_nanosleep)(clock, flags, time, left))
WRAP(int, poll, void *files, unsigned long count, int time) RECEIVE(NEXT(poll)(files, count, time))
WRAP(int, epoll_wait, int set, void *events, int count, int time) RECEIVE(NEXT(epoll_wait)(set, events, count, time))
// Python before 3.11 sleeps by this, with no descriptors.
WRAP(int, select, int count, void *reading, void *writing, void *failing, void *time)
WAIT(count ? IDLES : SLEEPS, NEXT(select)(count, reading, writing, failing, time))
