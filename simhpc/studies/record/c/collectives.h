/* Collectives, among all of a communicator or with the neighbours in its topology. */

/* The size of the block for each peer. Counts are ints, or wider in the calls whose names end in _c. */
typedef struct {
    const void *counts;
    size_t width;
    const MPI_Datatype *types;
    int counts_differ, types_differ;
} Blocks;

#define EVEN(count, type) ((Blocks){&count, sizeof count, &type, 0, 0})
#define BY_PEER(counts, type) ((Blocks){counts, sizeof *counts, &type, 1, 0})
#define TYPED_BY_PEER(counts, types) ((Blocks){counts, sizeof *counts, types, 1, 1})

static int64_t block(Blocks all, int peer) {
    int at = all.counts_differ ? peer : 0;
    int64_t count = all.width == sizeof(int) ? ((const int *)all.counts)[at] : ((const MPI_Count *)all.counts)[at];
    return bytes(count, all.types[all.types_differ ? peer : 0]);
}

/* Notes the block for each member, and returns their sum. */
static int64_t blocks(MPI_Comm comm, Blocks all) {
    int64_t sum = 0;
    for (int peer = 0, size = size_of(comm); peer < size; peer++) {
        int64_t own = block(all, peer);
        note((Event){EVENT_BLOCK, .x = own});
        sum += own;
    }
    return sum;
}

static int64_t number_for(MPI_Request *request) { return request ? open_request(request)->number : 0; }

static void collective(MPI_Comm comm, int root, int64_t size, MPI_Request *request) {
    int64_t number = number_for(request);
    note((Event){EVENT_COLLECTIVE, communicator(comm), root, .x = size, .y = number});
}

/* On a grid, the tag is the side that a message leaves by, as two neighbours may be the same rank. */
static void with_neighbors(MPI_Comm comm, Blocks sent, Blocks received, MPI_Request *request) {
    int topology = topology_of(comm), in = 2 * dimensions_of(comm), out = in, is_weighted;
    if (topology == MPI_GRAPH) {
        PMPI_Graph_neighbors_count(comm, rank_in(comm), &in);
        out = in;
    } else if (topology == MPI_DIST_GRAPH) {
        PMPI_Dist_graph_neighbors_count(comm, &in, &out, &is_weighted);
    }
    int *sources = allocate(2 * (in + out), sizeof(int)), *targets = sources, *weights = sources + in + out;
    if (topology == MPI_GRAPH)
        PMPI_Graph_neighbors(comm, rank_in(comm), in, sources);
    else if (topology == MPI_DIST_GRAPH)
        PMPI_Dist_graph_neighbors(comm, in, sources, weights, out, targets = sources + in, weights + in);
    else
        for (int side = 0; side < in; side += 2) PMPI_Cart_shift(comm, side / 2, 1, &sources[side], &sources[side + 1]);

    int64_t number = number_for(request);
    int is_grid = topology == MPI_CART;
    note((Event){EVENT_COLLECTIVE, communicator(comm), NONE, .y = number});
    for (int at = 0; at < in; at++)
        note_message(message(RECEIVE, comm, sources[at], is_grid ? at ^ 1 : 0, block(received, at)), number);
    for (int at = 0; at < out; at++)
        note_message(message(SEND, comm, targets[at], is_grid ? at : 0, block(sent, at)), number);
    free(sources);
}
