/* Tables by MPI's handles, which are pointers in Open MPI and integers in MPICH. An entry starts with its key. */

#define KEY(handle) ((uintptr_t)(handle))

static int compare_keys(const void *first, const void *second) {
    uintptr_t one = *(const uintptr_t *)first, other = *(const uintptr_t *)second;
    return (one > other) - (one < other);
}

static void *look_up(void **table, uintptr_t key) {
    void **found = tfind(&key, table, compare_keys);
    return found ? *found : NULL;
}

static void drop(void **table, uintptr_t key) {
    void *entry = look_up(table, key);
    if (entry) tdelete(&key, table, compare_keys);
    free(entry);
}

/* A new entry, in place of any that has this key. */
static void *put(void **table, uintptr_t key, size_t size) {
    drop(table, key);
    uintptr_t *entry = allocate(1, size);
    *entry = key;
    tsearch(entry, table, compare_keys);
    return entry;
}

static void drop_with_lock(void **table, uintptr_t key) {
    pthread_mutex_lock(&lock);
    drop(table, key);
    pthread_mutex_unlock(&lock);
}
