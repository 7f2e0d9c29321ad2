/* The stack of a call. Each distinct one gets a number, and its frames are written once. */

typedef struct {
    int number, size;
    int is_python;               /* then a frame is a code object and a line, and otherwise a return address */
    void *words[2 * MAX_FRAMES]; /* innermost first */
} Stack;

/* Python's stable interface, which is there if the program runs in its interpreter. */
static struct {
    int (*IsInitialized)(void), (*Lock)(void), (*Line)(void *);
    void (*Unlock)(int), (*Keep)(void *), (*Drop)(void *);
    void *(*Frame)(void), *(*Back)(void *), *(*Code)(void *), *(*Attribute)(void *, const char *), *(*Encode)(void *);
    char *(*Text)(void *);
} python;

static void find_python(void) {
    if (!(python.Back = dlsym(RTLD_DEFAULT, "PyFrame_GetBack"))) return;
    python.IsInitialized = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    python.Lock = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
    python.Unlock = dlsym(RTLD_DEFAULT, "PyGILState_Release");
    python.Keep = dlsym(RTLD_DEFAULT, "Py_IncRef");
    python.Drop = dlsym(RTLD_DEFAULT, "Py_DecRef");
    python.Frame = dlsym(RTLD_DEFAULT, "PyEval_GetFrame");
    python.Line = dlsym(RTLD_DEFAULT, "PyFrame_GetLineNumber");
    python.Code = dlsym(RTLD_DEFAULT, "PyFrame_GetCode");
    python.Attribute = dlsym(RTLD_DEFAULT, "PyObject_GetAttrString");
    python.Encode = dlsym(RTLD_DEFAULT, "PyUnicode_EncodeFSDefault");
    python.Text = dlsym(RTLD_DEFAULT, "PyBytes_AsString");
}

typedef struct {
    uintptr_t address, offset;
    const char *file; /* empty for the program itself, and NULL if the address is in no file */
} Location;

static int holds_address(struct dl_phdr_info *module, size_t size, void *wanted) {
    Location *location = wanted;
    location->offset = location->address - module->dlpi_addr;
    for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD && location->offset - segment->p_vaddr < segment->p_memsz)
            location->file = module->dlpi_name;
    return location->file != NULL;
}

/* dladdr would also search all of the file's symbols, which in a large library takes long. */
static Location locate(void *address) {
    Location location = {(uintptr_t)address};
    dl_iterate_phdr(holds_address, &location);
    return location;
}

static int is_in_mpi4py(void *address) {
    typedef struct {
        uintptr_t key;
        int is_in;
    } Caller;
    static __thread void *callers;
    Caller *caller = look_up(&callers, KEY(address));
    if (!caller) {
        const char *file = locate(address).file;
        caller = put(&callers, KEY(address), sizeof *caller);
        caller->is_in = file && strstr(file, "/mpi4py/");
    }
    return caller->is_in;
}

static void walk_python(Stack *stack) {
    void *frame = python.Frame();
    python.Keep(frame);
    for (stack->size = 0; frame && stack->size < 2 * MAX_FRAMES;) {
        void *code = python.Code(frame), *caller = python.Back(frame);
        stack->words[stack->size++] = code;
        stack->words[stack->size++] = (void *)(intptr_t)python.Line(frame);
        python.Drop(code);
        python.Drop(frame);
        frame = caller;
    }
    python.Drop(frame);
}

static void write_text(const char *text) { append(&frames, text, strlen(text) + 1); }

static void write_number(uintptr_t number) {
    char text[24];
    snprintf(text, sizeof text, "%" PRIuPTR, number);
    write_text(text);
}

static void write_attribute(void *code, const char *name) {
    void *value = python.Attribute(code, name), *encoded = python.Encode(value);
    write_text(encoded ? python.Text(encoded) : "?");
    python.Drop(encoded);
    python.Drop(value);
}

/* A frame is four texts: its stack, its file, and a function and a line, or else nothing and an address. */
static void write_frames(const Stack *stack) {
    for (int at = 0; at < stack->size; at += stack->is_python ? 2 : 1) {
        void *word = stack->words[at];
        Location location;
        char path[PATH_MAX];
        if (stack->is_python) {
            python.Keep(word); /* so that no other code gets its address */
            write_number(stack->number);
            write_attribute(word, "co_filename");
            write_attribute(word, "co_name");
            write_number((uintptr_t)stack->words[at + 1]);
        } else if ((location = locate(word)).file) {
            const char *file = *location.file ? location.file : "/proc/self/exe";
            int is_absolute = *location.file == '/';
            write_number(stack->number);
            write_text(!is_absolute && realpath(file, path) ? path : file);
            write_text("");
            write_number(location.offset);
        }
    }
}

static int compare_stacks(const void *first, const void *second) {
    const Stack *one = first, *other = second;
    if (one->size != other->size) return one->size - other->size;
    return memcmp(one->words, other->words, one->size * sizeof(void *));
}

static int number_of(const Stack *stack) {
    static void *known;
    static int count;
    pthread_mutex_lock(&lock);
    Stack **found = tfind(stack, &known, compare_stacks), *kept = found ? *found : NULL;
    if (!kept) {
        size_t size = offsetof(Stack, words) + stack->size * sizeof(void *);
        kept = memcpy(allocate(1, size), stack, size);
        kept->number = count++;
        tsearch(kept, &known, compare_stacks);
        write_frames(kept);
    }
    pthread_mutex_unlock(&lock);
    return kept->number;
}

/* Python's lock is always taken before ours, as the program may hold it when it calls. */
static int python_stack(void) {
    Stack stack;
    stack.is_python = 1, stack.size = 0;
    if (!python.IsInitialized()) return number_of(&stack); /* mpi4py calls MPI_Finalize when the script is gone */
    int held = python.Lock();
    walk_python(&stack);
    int number = number_of(&stack);
    python.Unlock(held);
    return number;
}

static int native_stack(void *caller) {
    void *base = __builtin_frame_address(0);
    int number = recall(base, caller);
    if (number != NONE) return number;
    Unwound unwound;
    Stack stack;
    unwind(&unwound, base);
    stack.is_python = 0, stack.size = unwound.size;
    for (int at = 0; at < stack.size; at++) stack.words[at] = unwound.returns[at].address;
    unwound.number = number_of(&stack);
    memorize(&unwound, caller);
    return unwound.number;
}

static int current_stack(void *caller) {
    return python.Back && is_in_mpi4py(caller) ? python_stack() : native_stack(caller);
}
