/* Steps of arithmetic, each followed by an exchange of three calls from five functions deep. Rank 0 prints the CPU
   seconds of its loop. Its arguments are the steps, the rounds of arithmetic in each, and whether to exchange. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static int rank, ranks;
static volatile double value = 1;

static __attribute__((noinline)) void exchange(int depth) {
    double sent[64] = {value}, received[64];
    MPI_Request request;
    if (depth) {
        exchange(depth - 1);
    } else {
        MPI_Irecv(received, 64, MPI_DOUBLE, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, &request);
        MPI_Send(sent, 64, MPI_DOUBLE, (rank + 1) % ranks, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    value += 0;
}

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

int main(int count, char **arguments) {
    int steps = atoi(arguments[1]), rounds = atoi(arguments[2]), exchanges = atoi(arguments[3]);
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double start = cpu_seconds();
    for (int step = 0; step < steps; step++) {
        double own = value;
        for (int round = 0; round < rounds; round++) own = own * 0.5 + 1;
        value = own;
        if (exchanges) exchange(4);
    }
    if (!rank) printf("%.9f\n", cpu_seconds() - start);
    MPI_Finalize();
}
