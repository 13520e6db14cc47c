#include "sys.h"

__asm__(
    ".text\n"
    ".globl raw_syscall, raw_syscall_return\n"
    ".hidden raw_syscall, raw_syscall_return\n"
    ".type raw_syscall, %function\n"
    ".balign 4\n"
    "raw_syscall:\n"
    ".cfi_startproc\n"
#if defined(__x86_64__)
    "mov 8(%rsp), %rax\n"
    "mov %rcx, %r10\n"
    "syscall\n"
#elif defined(__aarch64__)
    "mov x8, x6\n"
    "svc 0\n"
#else
#error "GoFetch runs on x86_64 and aarch64"
#endif
    "raw_syscall_return:\n"
    "ret\n"
    ".cfi_endproc\n");

struct fd_path fd_path(int fd) {
    struct fd_path path = {"/proc/self/fd/"};
    char *end = path.text + strlen(path.text);
    for (unsigned rest = fd; rest >= 10; rest /= 10) end++;
    for (unsigned rest = fd; *end != '/'; rest /= 10) *end-- = '0' + rest % 10;
    return path;
}
