/* The life of a call: enter, the library's own function, returned, its notes, leave.

   The time from one call's leave to the next one's enter is compute. So neither waiting in the library nor our own work
   counts, and as it is the thread's CPU time, nor does waiting for a core. */

typedef struct {
    int function, family, is_noted;
    int64_t compute_ns;
    void *caller;
    MPI_Status status; /* in place of MPI_STATUS_IGNORE */
} Call;

static __thread struct {
    int number; /* from 1 */
    int is_in_call;
    int64_t left_ns;
    int64_t last_poll; /* the number of its last call, from 1, if that was a poll that found nothing */
    int64_t polls;      /* those that followed it at once */
    int64_t polling_ns; /* the time between such polls, since its last call of another family */
} thread;

static int64_t calls, clock_cost_ns, polling_ns, calling_threads_ns;
static int are_threads_concurrent; /* otherwise the program puts their calls in one order */

static int64_t cpu_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Part of reading the clock falls between two readings, and is none of the program's work. */
static void measure_clock(void) {
    clock_cost_ns = INT64_MAX;
    for (int times = 0; times < 200; times++) {
        int64_t start = cpu_ns(CLOCK_THREAD_CPUTIME_ID), cost = cpu_ns(CLOCK_THREAD_CPUTIME_ID) - start;
        if (cost < clock_cost_ns) clock_cost_ns = cost;
    }
}

/* Whether to record the call. Those that the library makes itself within another are not the program's. */
static int enter(Call *call, int function, int family, void *caller) {
    if (!recording || thread.is_in_call) return 0;
    int64_t since = cpu_ns(CLOCK_THREAD_CPUTIME_ID) - thread.left_ns - clock_cost_ns;
    *call = (Call){.function = function, .family = family, .compute_ns = since > 0 ? since : 0, .caller = caller};
    return thread.is_in_call = 1;
}

/* Polls that end in success were the program's way to wait. If they don't, it was working between them. */
static void end_polls(Call *call, int succeeded) {
    if (thread.polls) note((Event){EVENT_POLLS, .x = thread.last_poll - 1, .y = thread.polls});
    thread.last_poll = thread.polls = 0;
    if (call->family == FAMILY_POLL) return;
    if (succeeded)
        polling_ns += thread.polling_ns;
    else
        call->compute_ns += thread.polling_ns;
    thread.polling_ns = 0;
}

/* The lock is held from here until the call is left, so that its events stay together. */
static void note_call(Call *call, int is_successful_poll) {
    static int threads;
    int stack = current_stack(call->caller);
    pthread_mutex_lock(&lock);
    if (!thread.number) thread.number = are_threads_concurrent ? ++threads : 1;
    end_polls(call, is_successful_poll);
    note((Event){EVENT_CALL, call->function, stack, call->family, call->compute_ns, thread.number - 1});
    calls++;
    call->is_noted = 1;
}

/* Notes a test or a probe, and returns whether it found something. */
static int polled(Call *call, int found) {
    if (found) {
        note_call(call, 1);
    } else if (thread.last_poll && call->compute_ns < SPIN_NS) {
        thread.polls++;
        thread.polling_ns += call->compute_ns;
    } else {
        call->family = FAMILY_POLL;
        note_call(call, 0);
        thread.last_poll = calls;
    }
    return found;
}

static void unrepresented(void) { note((Event){EVENT_UNREPRESENTED}); }

static void failed(Call *call) {
    note_call(call, 0);
    unrepresented();
}

static void leave(Call *call) {
    if (call->is_noted) pthread_mutex_unlock(&lock);
    int64_t now = cpu_ns(CLOCK_THREAD_CPUTIME_ID);
    __atomic_fetch_add(&calling_threads_ns, now - thread.left_ns, __ATOMIC_RELAXED);
    thread.left_ns = now;
    thread.is_in_call = 0;
}

static MPI_Status *own_status(Call *call, MPI_Status *given) {
    return given == MPI_STATUS_IGNORE ? &call->status : given;
}

static int64_t bytes(int64_t count, MPI_Datatype type) {
    MPI_Count size = 0;
    if (count) PMPI_Type_size_x(type, &size);
    return count * size;
}
