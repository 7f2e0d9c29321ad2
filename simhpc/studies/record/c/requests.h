/* Messages, and the requests that stand for them. Each start of a request has a number, which its completion names. */

typedef struct {
    int transfer, communicator, peer, tag;
    int64_t bytes;
} Message;

typedef struct {
    uintptr_t key;
    int64_t number; /* 0 while a persistent one is inactive */
    int is_persistent, has_envelope, was_cancelled;
    Message message; /* of a persistent one, or of a matched probe */
} Request;

static void *requests_open, *messages_matched;
static int64_t requests_started;

static Message message(int transfer, MPI_Comm comm, int peer, int tag, int64_t size) {
    int rank = peer == MPI_PROC_NULL ? NONE : peer == MPI_ANY_SOURCE ? WILDCARD : peer;
    return (Message){transfer, communicator(comm), rank, tag == MPI_ANY_TAG ? WILDCARD : tag, size};
}

static Message sized(Message message, int64_t size) {
    message.bytes = size;
    return message;
}

static void note_message(Message message, int64_t number) {
    if (message.communicator == NONE) return unrepresented();
    note((Event){EVENT_MESSAGE + message.transfer, message.communicator, message.peer, message.tag, message.bytes, number});
}

/* Whether the status of its completion says what arrived. */
static int has_envelope(Message message) { return message.transfer >= RECEIVE && message.peer != NONE; }

static void note_arrival(int64_t number, const MPI_Status *status) {
    MPI_Count size;
    PMPI_Get_elements_x(status, MPI_BYTE, &size);
    note((Event){EVENT_ARRIVAL, .b = status->MPI_SOURCE, .c = status->MPI_TAG, .x = size, .y = number});
}

static void blocking(Message message, const MPI_Status *status) {
    int64_t number = has_envelope(message) ? ++requests_started : 0;
    note_message(message, number);
    if (number) note_arrival(number, status);
}

static int give_status(void *kept, MPI_Status *status) {
    *status = *(MPI_Status *)kept;
    return MPI_SUCCESS;
}

static int free_status(void *kept) {
    free(kept);
    return MPI_SUCCESS;
}

static int cancel_nothing(void *kept, int is_complete) { return MPI_SUCCESS; }

/* Libraries give one and the same handle to all requests that are complete at once, so that a wait would not show
   which of them it is for. Such a request is exchanged for a generalised one that is complete too. */
static void make_distinct(MPI_Request *request) {
    int is_complete;
    if (!look_up(&requests_open, KEY(*request))) return;
    MPI_Status *status = allocate(1, sizeof *status);
    PMPI_Test(request, &is_complete, status);
    if (!is_complete) return free(status); /* another thread has just been through with its handle */
    PMPI_Grequest_start(give_status, free_status, cancel_nothing, status, request);
    PMPI_Grequest_complete(*request);
}

static Request *open_request(MPI_Request *request) {
    make_distinct(request);
    Request *entry = put(&requests_open, KEY(*request), sizeof(Request));
    entry->number = ++requests_started;
    return entry;
}

static void immediate(Message message, MPI_Request *request) {
    Request *entry = open_request(request);
    entry->has_envelope = has_envelope(message);
    note_message(message, entry->number);
}

static void persistent(Message message, MPI_Request *request) {
    Request *entry = put(&requests_open, KEY(*request), sizeof(Request));
    *entry = (Request){entry->key, .is_persistent = 1, .has_envelope = has_envelope(message), .message = message};
}

static void start(int count, const MPI_Request *requests) {
    for (int at = 0; at < count; at++) {
        Request *entry = look_up(&requests_open, KEY(requests[at]));
        if (entry && entry->is_persistent)
            note_message(entry->message, entry->number = ++requests_started);
        else
            unrepresented();
    }
}

static void forget_request(MPI_Request request) { drop_with_lock(&requests_open, KEY(request)); }

/* The status of a send or a collective need not say anything, so it is asked only after this. */
static void cancelling(MPI_Request request) {
    pthread_mutex_lock(&lock);
    Request *entry = look_up(&requests_open, KEY(request));
    if (entry) entry->was_cancelled = 1;
    pthread_mutex_unlock(&lock);
}

static void keep_matched(MPI_Message handle, MPI_Comm comm, int source, int tag) {
    ((Request *)put(&messages_matched, KEY(handle), sizeof(Request)))->message = message(RECEIVE, comm, source, tag, 0);
}

static Message take_matched(MPI_Message handle) {
    pthread_mutex_lock(&lock);
    Request *entry = look_up(&messages_matched, KEY(handle));
    Message found = entry ? entry->message : (Message){RECEIVE, .peer = NONE, .tag = WILDCARD};
    drop(&messages_matched, KEY(handle));
    pthread_mutex_unlock(&lock);
    return found;
}

/* A wait or a test clears the handles that it completes, so their entries are copied before it. */
static __thread struct {
    int room;
    Request *requests;
    MPI_Status *statuses;
} awaited;

static void remember(int count, const MPI_Request *requests) {
    if (count > awaited.room) {
        free(awaited.requests);
        free(awaited.statuses);
        awaited.requests = allocate(count, sizeof(Request));
        awaited.statuses = allocate(count, sizeof(MPI_Status));
        awaited.room = count;
    }
    pthread_mutex_lock(&lock);
    for (int at = 0; at < count; at++) {
        Request *entry = requests ? look_up(&requests_open, KEY(requests[at])) : NULL;
        awaited.requests[at] = entry ? *entry : (Request){0};
    }
    pthread_mutex_unlock(&lock);
}

static MPI_Status *own_statuses(int count, MPI_Status *given) {
    return given == MPI_STATUSES_IGNORE && count > 0 ? awaited.statuses : given;
}

/* These two take the `count` requests that a call has completed: the first ones, or those with the `indices`. */
static int any_open(int count, const int *indices, const MPI_Status *statuses) {
    for (int at = 0; at < count; at++)
        if (awaited.requests[indices ? indices[at] : at].number) return 1;
    return 0;
}

static void complete(int count, const int *indices, const MPI_Status *statuses) {
    for (int at = 0; at < count; at++) {
        Request *done = &awaited.requests[indices ? indices[at] : at];
        int is_cancelled = 0;
        if (!done->number) continue;
        Request *entry = look_up(&requests_open, done->key);
        if (entry && entry->number != done->number) entry = NULL; /* another thread has been given its handle */
        if (entry ? entry->was_cancelled : done->has_envelope) PMPI_Test_cancelled(&statuses[at], &is_cancelled);
        if (done->has_envelope && !is_cancelled)
            note_arrival(done->number, &statuses[at]);
        else
            note((Event){is_cancelled ? EVENT_CANCELLATION : EVENT_COMPLETION, .y = done->number});
        if (entry && entry->is_persistent)
            entry->number = entry->was_cancelled = 0;
        else if (entry)
            drop(&requests_open, done->key);
    }
}
