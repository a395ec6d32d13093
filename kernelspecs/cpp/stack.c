// Linked into every C and C++ program, with --wrap=__libc_start_main. gVisor gives a main thread at
// most 128 MB of stack, so under a higher limit the whole program runs on one that is mapped here.
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>

#ifdef __cplusplus
extern "C" {
#endif

int __real___libc_start_main(void *, int, char **, void *, void *, void *, void *);

static const size_t given_bytes = 128 << 20, guard_bytes = 64 << 20;

static struct {
    void *main, *init, *fini, *loader_fini, *stack_end;
    int argc;
    char **argv;
} saved;

// It never returns.
static void start(void) {
    __real___libc_start_main(saved.main, saved.argc, saved.argv, saved.init, saved.fini,
                             saved.loader_fini, saved.stack_end);
}

int __wrap___libc_start_main(void *entry, int argc, char **argv, void *init, void *fini,
                             void *loader_fini, void *stack_end) {
    saved.main = entry;
    saved.argc = argc;
    saved.argv = argv;
    saved.init = init;
    saved.fini = fini;
    saved.loader_fini = loader_fini;
    saved.stack_end = stack_end;

    struct rlimit limit;
    if (getrlimit(RLIMIT_STACK, &limit) == 0 && limit.rlim_cur > given_bytes &&
        limit.rlim_cur != RLIM_INFINITY) {
        char *guard = (char *)mmap(0, guard_bytes + limit.rlim_cur, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
        static ucontext_t context;
        if (guard != MAP_FAILED && mprotect(guard, guard_bytes, PROT_NONE) == 0 &&
            getcontext(&context) == 0) {
            context.uc_stack.ss_sp = guard + guard_bytes;
            context.uc_stack.ss_size = limit.rlim_cur;
            makecontext(&context, start, 0);
            setcontext(&context);
        }
    }
    start();
    return 0;
}

#ifdef __cplusplus
}
#endif
