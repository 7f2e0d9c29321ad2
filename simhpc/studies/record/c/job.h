/* The start and the end of a recording. */

/* Fortran's bindings call MPI_X or PMPI_X, as each library chooses. Taking both names records every language in C. */
#define ALSO_AS_PMPI(name) extern __typeof__(MPI_##name) PMPI_##name __attribute__((alias("MPI_" #name)));
#define FIND_REAL(name)                  \
    static __typeof__(MPI_##name) *real; \
    if (!real) real = dlsym(RTLD_NEXT, "PMPI_" #name)
#define CALLER __builtin_return_address(0)

static int64_t process_start_ns;
static int has_more_ranks_than_cores;

static int list_module(struct dl_phdr_info *module, size_t size, void *names) {
    return fwrite(module->dlpi_name, strlen(module->dlpi_name) + 1, 1, names) != 1;
}

/* Handles mean nothing to another MPI than the one that this was built for. A program that has one is stopped here,
   before it computes anything wrong. */
static void refuse_other_library(void) {
    char *names;
    size_t size;
    Dl_info ours, theirs;
    FILE *list = open_memstream(&names, &size);
    dl_iterate_phdr(list_module, list);
    fclose(list);
    dladdr(&recording_folder_variable, &ours);
    void *expected = dlsym(dlopen(ours.dli_fname, RTLD_LAZY | RTLD_NOLOAD), "PMPI_Comm_rank");
    for (char *name = names; name < names + size; name += strlen(name) + 1) {
        void *module = *name ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        void *found = module ? dlsym(module, "PMPI_Comm_rank") : NULL;
        if (module) dlclose(module);
        if (found && found != expected && dladdr(found, &theirs)) {
            dprintf(create("other", "library", 0), "%s", theirs.dli_fname);
            _exit(2);
        }
    }
    free(names);
}

static int is_wanted(void) {
    const char *given = getenv(recording_folder_variable);
    if (!given || thread.is_in_call) return 0;
    snprintf(folder, sizeof folder, "%s", given);
    refuse_other_library();
    return thread.is_in_call = 1;
}

static int begin_recording(int function, void *caller, int error) {
    MPI_Comm parent;
    thread.is_in_call = 0;
    if (error) return error;
    PMPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) return error; /* a spawned process belongs to another job */
    open_output(rank_in(MPI_COMM_WORLD));
    if (!recording) return error;
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, level, ranks;
    PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
    has_more_ranks_than_cores = ranks > sysconf(_SC_NPROCESSORS_ONLN);
    PMPI_Query_thread(&level);
    are_threads_concurrent = level == MPI_THREAD_MULTIPLE;
    PMPI_Get_library_version(version, &length);
    write_text(version);
    find_python();
    measure_clock();
    Call call = {.function = function, .family = FAMILY_LOCAL, .caller = caller};
    note_call(&call, 0);
    communicator(MPI_COMM_WORLD);
    leave(&call);
    calling_threads_ns = 0;
    process_start_ns = cpu_ns(CLOCK_PROCESS_CPUTIME_ID);
    return error;
}

int MPI_Init(int *count, char ***arguments) {
    FIND_REAL(Init);
    if (!is_wanted()) return real(count, arguments);
    return begin_recording(FUNCTION_Init, CALLER, real(count, arguments));
}
ALSO_AS_PMPI(Init)

int MPI_Init_thread(int *count, char ***arguments, int required, int *provided) {
    FIND_REAL(Init_thread);
    if (!is_wanted()) return real(count, arguments, required, provided);
    return begin_recording(FUNCTION_Init_thread, CALLER, real(count, arguments, required, provided));
}
ALSO_AS_PMPI(Init_thread)

/* The recording is whole before the library ends, as the launcher may kill a rank once another has left. */
int MPI_Finalize(void) {
    FIND_REAL(Finalize);
    Call call;
    if (enter(&call, FUNCTION_Finalize, FAMILY_LOCAL, CALLER)) {
        note_call(&call, 0);
        leave(&call);
        int64_t other_threads_ns = cpu_ns(CLOCK_PROCESS_CPUTIME_ID) - process_start_ns - calling_threads_ns;
        note((Event){EVENT_END, .x = polling_ns, .y = other_threads_ns});
        flush(&frames);
        flush(&events);
        recording = 0;
    }
    return real();
}
ALSO_AS_PMPI(Finalize)

int MPI_Abort(MPI_Comm comm, int code) {
    FIND_REAL(Abort);
    if (recording) leave_word("abort", rank_in(MPI_COMM_WORLD));
    return real(comm, code);
}
ALSO_AS_PMPI(Abort)
