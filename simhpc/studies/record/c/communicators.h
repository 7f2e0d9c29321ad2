/* A rank numbers its communicators as it gets them, and notes their members. It never communicates to do so. */

typedef struct {
    uintptr_t key;
    int number; /* NONE for an intercommunicator, or one with processes of another job */
} Communicator;

static void *communicators;

static int rank_in(MPI_Comm comm) {
    int rank;
    PMPI_Comm_rank(comm, &rank);
    return rank;
}

static int size_of(MPI_Comm comm) {
    int size;
    PMPI_Comm_size(comm, &size);
    return size;
}

static int topology_of(MPI_Comm comm) {
    int topology;
    PMPI_Topo_test(comm, &topology);
    return topology;
}

static int dimensions_of(MPI_Comm comm) {
    int dimensions = 0;
    if (topology_of(comm) == MPI_CART) PMPI_Cartdim_get(comm, &dimensions);
    return dimensions;
}

static void note_grid(MPI_Comm comm, int number) {
    int count = dimensions_of(comm), dims[count + 1], periods[count + 1], coords[count + 1];
    if (count) PMPI_Cart_get(comm, count, dims, periods, coords);
    for (int at = 0; at < count; at++) note((Event){EVENT_DIMENSION, number, dims[at], periods[at]});
}

/* Gives a new number to a communicator that is like this one. */
static int describe(MPI_Comm comm) {
    static int count;
    int is_foreign, size = size_of(comm);
    PMPI_Comm_test_inter(comm, &is_foreign);
    if (is_foreign) return NONE;
    int *own = allocate(2 * size, sizeof(int)), *members = own + size;
    MPI_Group group, world;
    PMPI_Comm_group(comm, &group);
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    for (int rank = 0; rank < size; rank++) own[rank] = rank;
    PMPI_Group_translate_ranks(group, size, own, world, members);
    PMPI_Group_free(&group);
    PMPI_Group_free(&world);
    for (int rank = 0; rank < size; rank++) is_foreign |= members[rank] == MPI_UNDEFINED;
    for (int rank = 0; rank < size && !is_foreign; rank++) note((Event){EVENT_MEMBER, count, members[rank]});
    if (!is_foreign) note_grid(comm, count);
    free(own);
    return is_foreign ? NONE : count++;
}

static int adopt(MPI_Comm comm, MPI_Comm like) {
    return ((Communicator *)put(&communicators, KEY(comm), sizeof(Communicator)))->number = describe(like);
}

static int communicator(MPI_Comm comm) {
    Communicator *known = look_up(&communicators, KEY(comm));
    return known ? known->number : adopt(comm, comm);
}

/* Otherwise the call is noted as unrepresented. */
static int is_known(MPI_Comm comm) {
    if (comm != MPI_COMM_NULL && communicator(comm) != NONE) return 1;
    unrepresented();
    return 0;
}

static void note_construction(MPI_Comm parent, int made) {
    if (is_known(parent)) note((Event){EVENT_CONSTRUCTOR, communicator(parent), made});
}

static void constructed(MPI_Comm parent, MPI_Comm made) {
    note_construction(parent, made == MPI_COMM_NULL ? NONE : adopt(made, made));
}

/* The result of MPI_Comm_idup can't be asked anything yet. */
static void duplicating(MPI_Comm parent, MPI_Comm made) { note_construction(parent, adopt(made, parent)); }

static void forget_communicator(MPI_Comm comm) { drop_with_lock(&communicators, KEY(comm)); }
