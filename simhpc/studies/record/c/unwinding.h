/* Unwinding a stack takes microseconds, which is most of what a call would cost. So a thread remembers where the return
   addresses of each of its stacks lay. If they all lie there again, it is the same stack. */

#define MAX_FRAMES 256
#define BUCKETS 256
#define MAX_TRIES 128 /* in a bucket */

typedef struct {
    void **slot, *address;
} Return;

typedef struct Unwound {
    struct Unwound *next;
    void *base; /* of the frame that unwound it */
    int number, size;
    Return returns[MAX_FRAMES]; /* innermost first */
} Unwound;

static Unwound **bucket_of(void *base, void *caller) {
    static __thread Unwound *buckets[BUCKETS];
    return &buckets[((uintptr_t)base / 16 ^ (uintptr_t)caller) % BUCKETS];
}

static int is_current(const Unwound *stack, void *base) {
    if (stack->base != base) return 0;
    for (int at = 0; at < stack->size; at++)
        if (*stack->returns[at].slot != stack->returns[at].address) return 0;
    return 1;
}

/* The number of the current stack, or NONE. */
static int recall(void *base, void *caller) {
    for (Unwound *stack = *bucket_of(base, caller); stack; stack = stack->next)
        if (is_current(stack, base)) return stack->number;
    return NONE;
}

static _Unwind_Reason_Code add_return(struct _Unwind_Context *frame, void *unwound) {
    Unwound *stack = unwound;
    Return found = {(void **)_Unwind_GetCFA(frame) - 1, (void *)_Unwind_GetIP(frame)};
    if (!found.address || stack->size == MAX_FRAMES) return _URC_END_OF_STACK;
    if ((void *)found.slot > stack->base) stack->returns[stack->size++] = found;
    return _URC_NO_REASON;
}

static void unwind(Unwound *stack, void *base) {
    stack->base = base;
    stack->size = 0;
    _Unwind_Backtrace(add_return, stack);
}

/* An x86 has a return address at the top of each frame. Where that isn't so, every call unwinds. */
static void memorize(const Unwound *stack, void *caller) {
    Unwound **end = bucket_of(stack->base, caller);
    for (int tries = 0; *end; end = &(*end)->next)
        if (++tries == MAX_TRIES) return;
    if (!is_current(stack, stack->base)) return;
    size_t size = offsetof(Unwound, returns) + stack->size * sizeof(Return);
    *end = memcpy(allocate(1, size), stack, size);
    (*end)->next = NULL;
}
