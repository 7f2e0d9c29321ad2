/* simhpc's halo3d for SMPI: ranks on a periodic 3D grid compute, and exchange a face with six neighbours.
 *
 * Arguments: X Y Z steps bytes flops jitter. Run it without privatization: the ranks share `finished`. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

static int finished;

int main(int argc, char **argv) {
    int rank, size, before[3], after[3];
    MPI_Request requests[12];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int steps = atoi(argv[4]), bytes = atoi(argv[5]);
    double flops = atof(argv[6]), jitter = atof(argv[7]);
    for (int axis = 2, stride = 1; axis >= 0; axis--) {
        int length = atoi(argv[1 + axis]), place = rank / stride % length;
        before[axis] = rank + ((place + length - 1) % length - place) * stride;
        after[axis] = rank + ((place + 1) % length - place) * stride;
        stride *= length;
    }

    /* One block of memory stands for every rank's, and SMPI copies nothing into it. */
    char *faces = SMPI_SHARED_MALLOC(12 * (size_t)bytes);
    for (int step = 0; step < steps; step++) {
        smpi_execute_flops(flops * (1 + jitter * (2 * drand48() - 1)));
        for (int tag = 0; tag < 6; tag++) {
            int source = (tag % 2 ? after : before)[tag / 2], target = (tag % 2 ? before : after)[tag / 2];
            char *in = faces + 2 * tag * (size_t)bytes, *out = in + bytes;
            MPI_Irecv(in, bytes, MPI_BYTE, source, tag, MPI_COMM_WORLD, &requests[2 * tag]);
            MPI_Isend(out, bytes, MPI_BYTE, target, tag, MPI_COMM_WORLD, &requests[2 * tag + 1]);
        }
        MPI_Waitall(12, requests, MPI_STATUSES_IGNORE);
    }

    if (++finished == size) {
        struct rusage usage;
        getrusage(RUSAGE_SELF, &usage);
        printf("simulated %.9f s, peak %ld KiB\n", MPI_Wtime(), usage.ru_maxrss);
    }
    SMPI_SHARED_FREE(faces);
    MPI_Finalize();
    return 0;
}
