// Linked into every program, so that what it printed is not lost in a buffer when it is stopped.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

// It is included here, since each further file costs a start of the compiler.
#include "../cpp/stack.c"

static char spare_stack[1 << 16];

static void flush(void) { fflush(stdout); }

// Flushing is not safe in a handler, but the process is about to end in any case.
static void flush_and_end(int number) {
    flush();
    raise(number);
}

__attribute__((constructor(101))) static void keep_output(void) {
    if (getenv("KERNELGATE_TERMINAL")) {
        setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    }
    pthread_atfork(flush, NULL, NULL);

    // A stack of its own lets the handler run after a stack overflow.
    stack_t stack = {.ss_sp = spare_stack, .ss_size = sizeof spare_stack};
    sigaltstack(&stack, NULL);
    struct sigaction action = {.sa_handler = flush_and_end, .sa_flags = SA_ONSTACK | SA_RESETHAND};
    const int fatal[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTERM};
    for (size_t index = 0; index < sizeof fatal / sizeof *fatal; index++) {
        sigaction(fatal[index], &action, NULL);
    }
}
