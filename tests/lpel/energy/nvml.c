/* Stands in for libnvidia-ml.so.1 under NVIDIA's own binding. It has no function that changes a setting.

   GPU n is the file $GPUS/n, which holds its millijoules and then the process that has a context on it, or 0.
   Millijoules of -1 mean that it has no counter, and -2 that this process may not use it. */

#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION, INSUFFICIENT_SIZE = 7 };

typedef struct { long long millijoules; unsigned pid; } State;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } Process;

static int users;
static unsigned indexes[16];

static int look(unsigned index, State *state) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%u", getenv("GPUS"), index);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    int found = fscanf(file, "%lld %u", &state->millijoules, &state->pid) == 2;
    fclose(file);
    return found;
}

int nvmlInitWithFlags(unsigned flags) {
    char path[4096];
    snprintf(path, sizeof path, "%s/started", getenv("GPUS"));
    fclose(fopen(path, "w"));
    users++;
    return SUCCESS;
}

/* As CUDA's driver. Once a kernel has failed, the process gets its error from every call. */
int lasting_error;
int cuCtxSynchronize(void) { return lasting_error; }

int nvmlShutdown(void) { return users ? (users--, SUCCESS) : UNINITIALIZED; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    State state;
    if (!users) return UNINITIALIZED;
    for (*count = 0; look(*count, &state);) ++*count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned **device) {
    State state;
    if (!users) return UNINITIALIZED;
    if (!look(index, &state)) return INVALID_ARGUMENT;
    if (state.millijoules == -2) return NO_PERMISSION;
    indexes[index] = index;
    *device = &indexes[index];
    return SUCCESS;
}

int nvmlDeviceGetUUID(unsigned *device, char *uuid, unsigned length) {
    snprintf(uuid, length, "GPU-%08u-1111-2222-3333-444444444444", *device);
    return SUCCESS;
}

int nvmlDeviceGetName(unsigned *device, char *name, unsigned length) {
    snprintf(name, length, "Stand-in");
    return SUCCESS;
}

int nvmlDeviceGetTotalEnergyConsumption(unsigned *device, unsigned long long *energy) {
    State state;
    if (!users) return UNINITIALIZED;
    if (!look(*device, &state) || state.millijoules < 0) return NOT_SUPPORTED;
    *energy = state.millijoules;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(unsigned *device, unsigned *count, Process *processes) {
    State state;
    unsigned room = *count;
    if (!users) return UNINITIALIZED;
    *count = look(*device, &state) && state.pid;
    if (*count > room) return INSUFFICIENT_SIZE;
    if (*count) processes[0] = (Process){state.pid, 1 << 20, ~0u, ~0u};
    return SUCCESS;
}
