/* A rank's two files: its events, and the frames of its stacks. Whatever goes wrong, the program runs on. */

#define BUFFER_BYTES (1 << 18)

typedef struct {
    int32_t kind, a, b, c;
    int64_t x, y;
} Event; /* events.py says what the fields hold */

typedef struct {
    int file;
    size_t used;
    off_t written;
    char buffer[BUFFER_BYTES];
} Output;

static Output events, frames;
static char folder[PATH_MAX];
static pid_t owner;            /* a forked child must not write */
static int tally;              /* a file that all ranks extend by a byte for each full buffer */
static volatile int recording; /* from MPI_Init to MPI_Finalize, unless it has been given up */

static int create(const char *name, const char *ending, int flags) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.%s", folder, name, ending);
    return open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666);
}

/* An empty file, whose name says it all, can be made even on a full disk. */
static void leave_word(const char *word, int number) {
    char name[16];
    snprintf(name, sizeof name, "%d", number);
    close(create(name, word, 0));
}

static void give_up(int error) {
    recording = 0;
    if (ftruncate(events.file, 0)) {} /* the program may need the room */
    leave_word("error", error);
}

static void flush(Output *output) {
    struct rlimit limit;
    if (!recording || getpid() != owner) return;
    output->written += output->used;
    getrlimit(RLIMIT_FSIZE, &limit);
    if ((rlim_t)output->written > limit.rlim_cur) return give_up(EFBIG); /* writing would raise SIGXFSZ */
    for (size_t done = 0; done < output->used;) {
        ssize_t more = write(output->file, output->buffer + done, output->used - done);
        if (more < 0 && errno != EINTR) return give_up(errno);
        if (more > 0) done += more;
    }
}

static void append(Output *output, const void *data, size_t size) {
    if (size > BUFFER_BYTES) return give_up(ENAMETOOLONG);
    if (output->used + size > BUFFER_BYTES) {
        flush(output);
        output->used = 0;
        if (write(tally, "", 1) == 1 && lseek(tally, 0, SEEK_CUR) > MAX_EVENTS / (off_t)(BUFFER_BYTES / sizeof(Event)))
            give_up(E2BIG);
    }
    memcpy(output->buffer + output->used, data, size);
    output->used += size;
}

static void note(Event event) { append(&events, &event, sizeof event); }

static void open_output(int rank) {
    char name[16];
    snprintf(name, sizeof name, "%d", rank);
    owner = getpid();
    if ((events.file = create(name, "events", O_EXCL)) < 0 || (frames.file = create(name, "frames", O_EXCL)) < 0 ||
        (tally = create("all", "tally", O_APPEND)) < 0)
        leave_word("error", errno);
    else
        recording = 1;
}

/* Zeroed memory. Without it the program is lost anyway. */
static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) abort();
    return memory;
}
