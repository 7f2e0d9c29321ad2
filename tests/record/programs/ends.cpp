// It ends as its argument says. The macro LONGER moves its code, as a build for another problem would.

#include <mpi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>

namespace solver {
template <typename Value>
struct Field {
    void exchange(int times) {
#ifdef LONGER
        if (times < 0) std::printf("%d\n", times);
#endif
        for (int step = 0; step < times; step++) MPI_Barrier(MPI_COMM_SELF);
        MPI_Barrier(MPI_COMM_WORLD);
    }
};
}

int main(int count, char **arguments) {
    std::string end = count > 1 ? arguments[1] : "";
    int rank;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    solver::Field<double>().exchange(end == "long" ? 50000 : 1);
    if (end == "fork" && !fork()) exit(0);
    wait(nullptr);
    if (rank == 1 && end == "abort") MPI_Abort(MPI_COMM_WORLD, 7);
    if (rank == 1 && end == "crash") raise(SIGKILL);
    if (!rank) std::puts("the answer");
    MPI_Finalize();
    return end == "fail" ? 3 : 0;
}
