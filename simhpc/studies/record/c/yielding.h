/* MPICH on UCX spins without ever giving up its core, and has no setting against that. With more ranks than cores, each
   message would then wait for a time slice to end. This is the function that it spins on. */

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
