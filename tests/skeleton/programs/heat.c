/* Heat on a plate, which is cut into a grid of blocks. It is open in one direction, and periodic in the other. */

#include <mpi.h>
#include <time.h>

#define SIDE 254
#define STEPS 12

static double edge[SIDE], halo[SIDE];

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

/* It takes a set CPU time, so that a busy host doesn't change the answer. */
static void relax(int cells) {
    for (double end = cpu_seconds() + 4e-7 * cells; cpu_seconds() < end;) continue;
}

static void exchange(MPI_Comm grid, const int sides[2]) {
    for (int axis = 0; axis < 2; axis++)
        for (int way = -1; way <= 1; way += 2) {
            int source, dest;
            MPI_Request request;
            MPI_Cart_shift(grid, axis, way, &source, &dest);
            MPI_Irecv(halo, SIDE, MPI_DOUBLE, source, 0, grid, &request);
            MPI_Send(edge, sides[1 - axis], MPI_DOUBLE, dest, 0, grid);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
}

int main(int count, char **arguments) {
    int rank, ranks, dims[2] = {0, 0}, periods[2] = {0, 1}, coords[2], sides[2];
    double residual = 0;
    MPI_Comm grid;
    MPI_Init(&count, &arguments);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Dims_create(ranks, 2, dims);
    MPI_Cart_create(MPI_COMM_WORLD, 2, dims, periods, 0, &grid);
    MPI_Comm_rank(grid, &rank);
    MPI_Cart_coords(grid, rank, 2, coords);
    for (int axis = 0; axis < 2; axis++) sides[axis] = SIDE / dims[axis] + (coords[axis] < SIDE % dims[axis]);
    for (int step = 0; step < STEPS; step++) {
        exchange(grid, sides);
        relax(sides[0] * sides[1]);
        if (step % 4 == 3) MPI_Allreduce(MPI_IN_PLACE, &residual, 1, MPI_DOUBLE, MPI_MAX, grid);
    }
    MPI_Finalize();
}
