/* The library that `simhpc record` preloads. wrapper.py puts its constants before this, and MPI's functions after. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <search.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <unwind.h>

static const char recording_folder_variable[] = FOLDER_VARIABLE;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of all that a rank's threads share */

/* Each part uses those before it. */
#include "output.h"
#include "handles.h"
#include "unwinding.h"
#include "stacks.h"
#include "calls.h"
#include "communicators.h"
#include "requests.h"
#include "collectives.h"
#include "job.h"
#include "yielding.h"
