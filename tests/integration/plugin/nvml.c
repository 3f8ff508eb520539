/* As much of libnvidia-ml as NVIDIA's device plugin calls, for two whole GPUs. A handle is a GPU's index plus one. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, TIMEOUT = 10 };
struct pci {
	char legacy[16];
	unsigned numbers[5];
	char bus_id[32];
};

int nvmlInit(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int status) { return status ? "Not Supported" : "Success"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return snprintf(text, size, VERSION) < 0; }
int nvmlDeviceGetCount(unsigned *count) { *count = 2; return SUCCESS; }
int nvmlDeviceGetHandleByIndex(unsigned index, long *gpu) { *gpu = index + 1; return SUCCESS; }
int nvmlDeviceGetHandleByUUID(const char *uuid, long *gpu) { *gpu = uuid[strlen(uuid) - 1] - '0' + 1; return SUCCESS; }
int nvmlDeviceGetName(long gpu, char *text, unsigned size) { return snprintf(text, size, "NVIDIA H100") < 0; }
int nvmlDeviceGetIndex(long gpu, unsigned *index) { *index = gpu - 1; return SUCCESS; }
int nvmlDeviceGetMinorNumber(long gpu, unsigned *minor) { *minor = gpu - 1; return SUCCESS; }
int nvmlDeviceGetMigMode(long gpu, unsigned *current, unsigned *pending) { return NOT_SUPPORTED; }
int nvmlDeviceGetMemoryInfo(long gpu, unsigned long long *sizes) { sizes[0] = 80ULL << 30; return SUCCESS; }
int nvmlDeviceGetCudaComputeCapability(long gpu, int *major, int *minor) { *major = 9; *minor = 0; return SUCCESS; }
int nvmlEventSetCreate(long *set) { return SUCCESS; }
int nvmlEventSetFree(long set) { return SUCCESS; }
int nvmlEventSetWait(long set, void *event, unsigned milliseconds) { usleep(200000); return TIMEOUT; }
int nvmlDeviceGetSupportedEventTypes(long gpu, unsigned long long *types) { *types = ~0ULL; return SUCCESS; }
int nvmlDeviceRegisterEvents(long gpu, unsigned long long types, long set) { return SUCCESS; }

int nvmlDeviceGetUUID(long gpu, char *text, unsigned size)
{
	return snprintf(text, size, "GPU-00000000-0000-0000-0000-%012ld", gpu - 1) < 0;
}

int nvmlDeviceGetPciInfo(long gpu, struct pci *pci)
{
	return snprintf(pci->bus_id, sizeof(pci->bus_id), "00000000:3B:%02ld.0", gpu) < 0;
}
