// Linked into every program, so that what it printed is not lost in a buffer when it is stopped.
#include <csignal>
#include <cstdio>
#include <iostream>

namespace {

// Flushing is not safe in a handler, but the process is about to be killed in any case.
void flush_and_end(int number) {
    std::cout.flush();
    std::fflush(stdout);
    std::signal(number, SIG_DFL);
    std::raise(number);
}

__attribute__((constructor(101))) void keep_output() {
    std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
    std::signal(SIGTERM, flush_and_end);
}

}  // namespace
