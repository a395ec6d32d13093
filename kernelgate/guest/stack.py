"""The limit on a program's stack."""

import resource


def limit_stack(stack_mb: int | None) -> None:
    """For the programs that start from now on, and by default for each of their threads.

    Only pages that are touched take memory. The hard limit stays, since programs that recurse
    deeply often raise the soft one, and fail if they cannot.
    """
    if stack_mb:
        hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
        soft = stack_mb << 20 if hard == resource.RLIM_INFINITY else min(stack_mb << 20, hard)
        resource.setrlimit(resource.RLIMIT_STACK, (soft, hard))
