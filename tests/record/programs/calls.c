/* Every kind of call that is recorded, on four ranks. Each function is what one test looks at. */

#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(holds) if (!(holds)) printf("wrong in line %d\n", __LINE__)

static int rank, next, previous;
static double in[4096], out[4096];

static void work(double seconds) {
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    while (now.tv_sec - start.tv_sec + 1e-9 * (now.tv_nsec - start.tv_nsec) < seconds);
}

static void wildcards(void) {
    MPI_Status status;
    MPI_Request request;
    if (rank) {
        MPI_Send(out, rank, MPI_DOUBLE, 0, 10 + rank, WORLD);
        return;
    }
    MPI_Recv(in, 9, MPI_DOUBLE, MPI_ANY_SOURCE, 12, WORLD, &status);
    CHECK(status.MPI_SOURCE == 2);
    MPI_Recv(in, 9, MPI_DOUBLE, 3, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(in, 9, MPI_DOUBLE, MPI_ANY_SOURCE, 11, WORLD, &request);
    MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
}

/* Such short sends are complete at once, and then share one handle. */
static void waits_in_reverse(void) {
    MPI_Request sends[3], nothing[2];
    MPI_Status status;
    for (int tag = 0; tag < 3; tag++) MPI_Isend(out, 1, MPI_INT, next, tag, WORLD, &sends[tag]);
    for (int at = 0; at < 2; at++) MPI_Irecv(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &nothing[at]);
    for (int tag = 0; tag < 3; tag++) MPI_Recv(in, 1, MPI_INT, previous, tag, WORLD, MPI_STATUS_IGNORE);
    for (int tag = 2; tag >= 0; tag--) MPI_Wait(&sends[tag], MPI_STATUS_IGNORE);
    MPI_Status first;
    MPI_Wait(&nothing[0], &first);
    MPI_Wait(&nothing[1], &status);
    CHECK(status.MPI_SOURCE == first.MPI_SOURCE && nothing[1] == MPI_REQUEST_NULL);
}

static void persistent(void) {
    MPI_Request requests[2];
    MPI_Recv_init(in, 5, MPI_DOUBLE, previous, 1, WORLD, &requests[0]);
    MPI_Send_init(out, 5, MPI_DOUBLE, next, 1, WORLD, &requests[1]);
    for (int step = 0; step < 3; step++) {
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); /* they are inactive */
    for (int at = 0; at < 2; at++) MPI_Request_free(&requests[at]);
}

static void any_and_some(void) {
    MPI_Request requests[8];
    int index, done, indices[8], flag = 0;
    for (int tag = 0; tag < 8; tag++) MPI_Irecv(in + 8 * tag, 8, MPI_DOUBLE, previous, tag, WORLD, &requests[tag]);
    for (int tag = 0; tag < 8; tag++) MPI_Send(out, tag, MPI_DOUBLE, next, tag, WORLD);
    for (int times = 0; times < 3; times++) MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    CHECK(index == MPI_UNDEFINED);
    do MPI_Waitsome(2, requests + 2, &done, indices, MPI_STATUSES_IGNORE);
    while (done != MPI_UNDEFINED);
    do MPI_Testsome(2, requests + 4, &done, indices, MPI_STATUSES_IGNORE);
    while (done != MPI_UNDEFINED);
    while (!flag) MPI_Testany(1, requests + 6, &index, &flag, MPI_STATUS_IGNORE);
    for (flag = 0; !flag;) MPI_Testall(1, requests + 7, &flag, MPI_STATUSES_IGNORE);
}

/* Rank 0 works, rank 1 polls for it, and rank 2 waits for it in the library. */
static void waiting(void) {
    MPI_Request request;
    int flag = 0;
    MPI_Barrier(WORLD);
    if (rank == 0) {
        work(0.1);
        for (int peer = 1; peer < 3; peer++) MPI_Send(out, 1, MPI_INT, peer, 0, WORLD);
    } else if (rank == 1) {
        MPI_Irecv(in, 1, MPI_INT, 0, 0, WORLD, &request);
        while (!flag) MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
    } else if (rank == 2) {
        MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD);
}

static void work_between_polls(void) {
    int flag;
    for (int times = 0; times < 20; times++) {
        work(0.001);
        MPI_Iprobe(MPI_ANY_SOURCE, 999, WORLD, &flag, MPI_STATUS_IGNORE);
    }
}

static void probes(void) {
    MPI_Request sends[2];
    MPI_Message message;
    MPI_Status status;
    for (int at = 0; at < 2; at++) MPI_Isend(out, 3 + at, MPI_DOUBLE, next, 20 + at, WORLD, &sends[at]);
    MPI_Probe(MPI_ANY_SOURCE, 20, WORLD, &status);
    MPI_Recv(in, 3, MPI_DOUBLE, status.MPI_SOURCE, 20, WORLD, MPI_STATUS_IGNORE);
    MPI_Mprobe(MPI_ANY_SOURCE, 21, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, 100, MPI_DOUBLE, &message, MPI_STATUS_IGNORE);
    MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
}

static void derived_type(void) {
    MPI_Datatype column;
    MPI_Type_vector(10, 2, 7, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    MPI_Sendrecv_replace(in, 3, column, next, 4, previous, 4, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&column);
}

static void buffered(void) {
    static char buffer[2 * sizeof out];
    void *address;
    int size;
    MPI_Buffer_attach(buffer, sizeof buffer);
    MPI_Bsend(out, 4096, MPI_DOUBLE, next, 0, WORLD);
    MPI_Recv(in, 4096, MPI_DOUBLE, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&address, &size);
}

static void cancelled(void) {
    MPI_Request request;
    MPI_Irecv(in, 1, MPI_INT, previous, 777, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The arguments that MPI ignores are nonsense. */
static void in_place(void) {
    int counts[4] = {1, 2, 3, 4}, starts[4] = {0, 10, 20, 30}, is_root = rank == 1;
    MPI_Datatype none = MPI_DATATYPE_NULL, at_root = is_root ? MPI_DOUBLE : none, elsewhere = is_root ? none : MPI_DOUBLE;
    void *own = is_root ? MPI_IN_PLACE : out;
    in[0] = rank;
    MPI_Allreduce(MPI_IN_PLACE, in, 2, MPI_DOUBLE, MPI_SUM, WORLD);
    CHECK(in[0] == 6);
    MPI_Gather(own, is_root ? 99 : 3, elsewhere, in, is_root ? 3 : 99, at_root, 1, WORLD);
    MPI_Scatter(in, is_root ? 4 : 99, at_root, own, is_root ? 99 : 4, elsewhere, 1, WORLD);
    MPI_Allgather(MPI_IN_PLACE, 99, none, in, 5, MPI_DOUBLE, WORLD);
    MPI_Alltoall(MPI_IN_PLACE, 99, none, in, 6, MPI_DOUBLE, WORLD);
    MPI_Gatherv(own, rank + 1, elsewhere, in, is_root ? counts : NULL, is_root ? starts : NULL, at_root, 1, WORLD);
    MPI_Scatterv(in, is_root ? counts : NULL, is_root ? starts : NULL, at_root, own, rank + 1, elsewhere, 1, WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, 99, none, in, counts, starts, MPI_DOUBLE, WORLD);
    MPI_Reduce_scatter(MPI_IN_PLACE, in, counts, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Exscan(out, in, 7, MPI_DOUBLE, MPI_SUM, WORLD);
}

/* Rank r sends r + 2 t values to rank t. */
static void uneven_alltoall(void) {
    int sent[4], received[4], starts[4] = {0, 100, 200, 300}, offsets[4] = {0, 800, 1600, 2400};
    MPI_Datatype types[4] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT};
    for (int peer = 0; peer < 4; peer++) sent[peer] = rank + 2 * peer, received[peer] = peer + 2 * rank;
    MPI_Alltoallv(out, sent, starts, MPI_DOUBLE, in, received, starts, MPI_DOUBLE, WORLD);
    MPI_Alltoallw(out, sent, offsets, types, in, received, offsets, types, WORLD);
}

/* The halves are ranks 2 and 0, and ranks 3 and 1. Only the communicators tell the two messages apart. */
static void halves(void) {
    MPI_Comm half, twin;
    MPI_Request requests[3];
    int other = rank < 2 ? 0 : 1;
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    MPI_Comm_dup(half, &twin);
    MPI_Bcast(in, 1 + rank % 2, MPI_DOUBLE, 1, half);
    MPI_Iallreduce(out, in + 50, 6, MPI_DOUBLE, MPI_SUM, twin, &requests[0]);
    MPI_Isend(out, 1, MPI_DOUBLE, other, 0, half, &requests[1]);
    MPI_Recv(in, 1, MPI_DOUBLE, other, 0, half, MPI_STATUS_IGNORE);
    MPI_Isend(out, 2, MPI_DOUBLE, other, 0, twin, &requests[2]);
    MPI_Recv(in, 2, MPI_DOUBLE, other, 0, twin, MPI_STATUS_IGNORE);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    MPI_Comm_free(&twin);
    MPI_Comm_free(&half);
    MPI_Comm_idup(WORLD, &twin, requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Barrier(twin);
    MPI_Barrier(MPI_COMM_SELF);
}

static void neighbors(void) {
    int dims[2] = {2, 2}, periods[2] = {1, 0}, three = 3, zero = 0;
    MPI_Comm grid, ring;
    MPI_Request request;
    MPI_Cart_create(WORLD, 2, dims, periods, 0, &grid);
    MPI_Neighbor_alltoall(out, 2, MPI_DOUBLE, in, 2, MPI_DOUBLE, grid);
    MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, MPI_UNWEIGHTED, 1, &next, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &ring);
    MPI_Ineighbor_alltoallv(out, &three, &zero, MPI_DOUBLE, in, &three, &zero, MPI_DOUBLE, ring, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Both threads block at once, which no single order of their calls could replay. */
static void *second_thread(void *unused) {
    work(0.01);
    MPI_Ssend(out, 1, MPI_DOUBLE, next, 30, WORLD);
    MPI_Barrier(WORLD);
    return NULL;
}

static void threads(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, second_thread, NULL);
    MPI_Recv(in, 1, MPI_DOUBLE, previous, 30, WORLD, MPI_STATUS_IGNORE);
    pthread_join(thread, NULL);
}

/* The stacks differ only in their middle. */
static void same_call(void) { MPI_Barrier(MPI_COMM_SELF); }
static void left(void) { same_call(); }
static void right(void) { same_call(); }

static void two_ways(void) {
    void (*ways[2])(void) = {left, right};
    for (int turn = 0; turn < 6; turn++) ways[turn % 3 == 2]();
}

static void unrepresented(const char *name) {
    MPI_File file;
    MPI_Win window;
    MPI_Comm half, between;
    MPI_Request request;
    double *exposed;
    MPI_File_open(WORLD, name, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, 4 * rank, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    MPI_Win_allocate(8, 8, MPI_INFO_NULL, WORLD, &exposed, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 1, MPI_DOUBLE, next, 0, 1, MPI_DOUBLE, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    MPI_Comm_split(WORLD, rank / 2, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank < 2 ? 2 : 0, 5, &between);
    MPI_Irecv(in, 1, MPI_INT, rank % 2, 0, between, &request);
    MPI_Send(out, 1, MPI_INT, rank % 2, 0, between);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Bcast(in, 1, MPI_INT, rank == 0 ? MPI_ROOT : rank == 1 ? MPI_PROC_NULL : 0, between);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Ssend(out, 1, MPI_INT, 99, 0, WORLD) != MPI_SUCCESS);
}

int main(int count, char **arguments) {
    int provided;
    MPI_Init_thread(&count, &arguments, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    next = (rank + 1) % 4, previous = (rank + 3) % 4;
    wildcards();
    waits_in_reverse();
    persistent();
    any_and_some();
    waiting();
    work_between_polls();
    probes();
    derived_type();
    buffered();
    cancelled();
    in_place();
    uneven_alltoall();
    halves();
    neighbors();
    threads();
    two_ways();
    unrepresented(arguments[1]);
    MPI_Finalize();
    if (!rank) puts("done");
}
