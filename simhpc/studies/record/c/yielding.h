/* A rank that waits gives up its core, so that many can share a laptop. */

#define SHORTEST_WAIT_NS 10000 /* a shorter wait is not worth a sleep */
#define NAP_SHARE 16 /* of the time that a rank has waited, which is the most by which it wakes late */
#define LONGEST_NAP_NS 20000000

/* Libraries call this while they wait. A real yield would hand a whole time slice to any other busy program, for each
   message. So a rank that shares its core sleeps, and the longer it has waited, the more rarely it disturbs those that
   compute. One with a core of its own would only wake late. */
int sched_yield(void) {
    static __thread int64_t call_left_ns = -1, began_ns;
    if (!thread.is_in_call || !has_more_ranks_than_cores) return syscall(SYS_sched_yield);
    int64_t now = cpu_ns(CLOCK_MONOTONIC);
    if (call_left_ns != thread.left_ns) { /* the first of this call, and the only one of a test */
        call_left_ns = thread.left_ns, began_ns = now;
        return thread.last_poll ? syscall(SYS_sched_yield) : 0;
    }
    if (now - began_ns < SHORTEST_WAIT_NS) return 0;
    int64_t nap_ns = (now - began_ns) / NAP_SHARE;
    int error = errno;
    nanosleep(&(struct timespec){0, nap_ns < LONGEST_NAP_NS ? nap_ns : LONGEST_NAP_NS}, NULL);
    errno = error;
    return 0;
}

/* MPICH on UCX spins without ever yielding, and has no setting against that. This is the function that it spins on. */
#ifdef MPICH
#define IDLE_POLLS 16

unsigned ucp_worker_progress(void *worker) {
    static unsigned (*real)(void *);
    static __thread unsigned idle;
    if (!real) real = dlsym(RTLD_NEXT, "ucp_worker_progress");
    if (!real) real = dlsym(dlopen("libucp.so.0", RTLD_LAZY), "ucp_worker_progress"); /* the program's own */
    unsigned progress = real(worker);
    idle = progress ? 0 : idle + 1;
    if (idle >= IDLE_POLLS) idle = 0, sched_yield();
    return progress;
}
#endif
