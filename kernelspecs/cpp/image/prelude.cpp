// Linked into every program, so that what it printed is not lost in a buffer when it is stopped.
// Doing without the buffer would cost a system call a line, and those are dear under gVisor.
#include <pthread.h>
#include <signal.h>

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <iostream>

namespace {

char spare_stack[1 << 16];

void flush() {
    std::cout.flush();
    std::fflush(stdout);
}

// Flushing is not safe in a handler, but the process is about to end in any case.
void flush_and_end(int number) {
    flush();
    raise(number);
}

__attribute__((constructor(101))) void keep_output() {
    if (std::getenv("KERNELGATE_TERMINAL")) {
        std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
    }
    pthread_atfork(flush, nullptr, nullptr);

    // A stack of its own lets the handler run after a stack overflow.
    stack_t stack = {.ss_sp = spare_stack, .ss_flags = 0, .ss_size = sizeof spare_stack};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_handler = flush_and_end;
    action.sa_flags = SA_ONSTACK | SA_RESETHAND;
    for (int number : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTERM}) {
        sigaction(number, &action, nullptr);
    }
}

}  // namespace
