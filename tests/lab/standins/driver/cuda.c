/*
 * Stands in for libcuda. Unlike NVML it needs nvidia-uvm too. A kernel is run by interpreting its PTX.
 *
 * /etc/lab-cuda-N changes the GPU with that minor number:
 *   mode M        its compute mode is M
 *   flip W        it stores a wrong bit in word W of an allocation, or in every word for -1
 *   CALL CODE     that call fails with CODE, or never returns for -1
 */
#include <stdint.h>
#include <stdlib.h>

#include "device.h"

enum {
	CUDA_SUCCESS = 0,
	CUDA_ERROR_INVALID_VALUE = 1,
	CUDA_ERROR_OUT_OF_MEMORY = 2,
	CUDA_ERROR_NOT_INITIALIZED = 3,
	CUDA_ERROR_DEVICE_UNAVAILABLE = 46,
	CUDA_ERROR_NO_DEVICE = 100,
	CUDA_ERROR_INVALID_DEVICE = 101,
	CUDA_ERROR_INVALID_CONTEXT = 201,
	CUDA_ERROR_INVALID_PTX = 218,
	CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
	CUDA_ERROR_INVALID_HANDLE = 400,
	CUDA_ERROR_NOT_FOUND = 500,
	CUDA_ERROR_SYSTEM_NOT_READY = 802,
	CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803,
	CUDA_ERROR_UNKNOWN = 999,
};
enum { CU_DEVICE_ATTRIBUTE_COMPUTE_MODE = 20, CU_COMPUTEMODE_PROHIBITED = 2, CU_COMPUTEMODE_EXCLUSIVE_PROCESS };

#include "ptx.h"

#define NEWEST_PTX 90
#define MAX_THREADS 1024

static int minors[MAX_GPUS], gpu_count;
static int *context; /* the current one, as its entry in `minors` */
static int sticky;   /* after a kernel's fault, every call gives it */
static struct kernel kernel;
static struct memory memory;

static int setting(int minor, const char *wanted, int otherwise)
{
	char path[PATH_MAX], name[64];
	int value;

	snprintf(path, sizeof(path), ROOT "/etc/lab-cuda-%d", minor);
	FILE *file = fopen(path, "re");
	while (file && fscanf(file, "%63s %d", name, &value) == 2)
		if (!strcmp(name, wanted))
			otherwise = value;
	if (file)
		fclose(file);
	return otherwise;
}

static int injected(int minor, const char *call)
{
	int code = setting(minor, call, CUDA_SUCCESS);

	while (code < 0)
		pause();
	return code;
}

static int check_device(int device)
{
	if (!gpu_count)
		return CUDA_ERROR_NOT_INITIALIZED;
	return device < 0 || device >= gpu_count ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

static int check_context(const char *call)
{
	if (!gpu_count)
		return CUDA_ERROR_NOT_INITIALIZED;
	return !context ? CUDA_ERROR_INVALID_CONTEXT : sticky ?: injected(*context, call);
}

static int open_uvm(void)
{
	int major = major_of("nvidia-uvm");

	return major < 0 && !*ROOT ? -1 : open_node(ROOT "/dev/nvidia-uvm", major, 0);
}

/* Of CUDA_VISIBLE_DEVICES it knows only UUIDs. */
static int is_visible(const char *uuid)
{
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");

	return !visible || strstr(visible, uuid);
}

/* With MIG on, only an instance is a device. */
static int open_device(int minor, const struct gpu_state *state)
{
	char uuid[64];

	for (int slice = 0; slice < SLICES; slice++) {
		snprintf(uuid, sizeof(uuid), "MIG-%02x%02x%s", state->mig.profile[slice], slice + 1, state->uuid + 8);
		if (state->mig.compute[slice] && (is_visible(uuid) || is_visible(state->uuid)) &&
		    open_cap(minor, slice, O_RDWR) >= 0)
			return 1;
	}
	return !state->mig.enabled && is_visible(state->uuid);
}

int cuInit(unsigned flags)
{
	int control;

	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (gpu_count)
		return CUDA_SUCCESS;
	enum driver driver = open_driver(&control);
	if (driver != DRIVER_READY)
		return driver == DRIVER_MISMATCH ? CUDA_ERROR_SYSTEM_DRIVER_MISMATCH : CUDA_ERROR_NO_DEVICE;
	if (open_uvm() < 0) {
		close(control);
		return CUDA_ERROR_UNKNOWN;
	}
	for (int minor = 0; minor < MAX_GPUS; minor++) {
		struct gpu_state state;

		if (!read_state(open_gpu(minor), &state))
			continue;
		if (state.fabric != FABRIC_NONE && state.fabric != FABRIC_UP)
			return CUDA_ERROR_SYSTEM_NOT_READY;
		if (open_device(minor, &state))
			minors[gpu_count++] = minor;
	}
	return gpu_count ? injected(minors[0], __func__) : CUDA_ERROR_NO_DEVICE;
}

int cuDeviceGetCount(int *count)
{
	*count = gpu_count;
	return gpu_count ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

int cuDeviceGet(int *device, int ordinal)
{
	*device = ordinal;
	return check_device(ordinal);
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
	int code = check_device(device);

	if (code || attribute != CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)
		return code ?: CUDA_ERROR_INVALID_VALUE;
	char exclusive[PATH_MAX];

	snprintf(exclusive, sizeof(exclusive), EXCLUSIVE, minors[device]);
	*value = setting(minors[device], "mode", access(exclusive, F_OK) ? 0 : CU_COMPUTEMODE_EXCLUSIVE_PROCESS);
	return CUDA_SUCCESS;
}

int cuDevicePrimaryCtxRetain(int **retained, int device)
{
	int code = check_device(device);

	if (code || setting(minors[device], "mode", 0) == CU_COMPUTEMODE_PROHIBITED)
		return code ?: CUDA_ERROR_DEVICE_UNAVAILABLE;
	*retained = &minors[device];
	return injected(minors[device], __func__);
}

int cuCtxSetCurrent(int *wanted)
{
	if (wanted && (wanted < minors || wanted >= minors + gpu_count))
		return CUDA_ERROR_INVALID_CONTEXT;
	context = wanted;
	return CUDA_SUCCESS;
}

int cuModuleLoadData(struct kernel **module, const char *image)
{
	int code = check_context(__func__);

	if (code || !parse(image, &kernel))
		return code ?: CUDA_ERROR_INVALID_PTX;
	*module = &kernel;
	return kernel.version > NEWEST_PTX ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : CUDA_SUCCESS;
}

int cuModuleGetFunction(struct kernel **function, struct kernel *module, const char *name)
{
	int code = check_context(__func__);

	if (code || module != &kernel)
		return code ?: CUDA_ERROR_INVALID_HANDLE;
	*function = module;
	return strcmp(name, module->name) ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

/* One allocation. Its address does not fit in 32 bits, and is none of the host's. */
int cuMemAlloc_v2(uint64_t *address, size_t size)
{
	int code = check_context(__func__);

	if (code || !size)
		return code ?: CUDA_ERROR_INVALID_VALUE;
	if (memory.bytes || !(memory.bytes = calloc(size, 1)))
		return CUDA_ERROR_OUT_OF_MEMORY;
	memory.size = size;
	memory.flipped = setting(*context, "flip", INT_MAX);
	*address = memory.address = 0x7e0000200000;
	return CUDA_SUCCESS;
}

/* As with the real one, a kernel's fault shows only in later calls. */
int cuLaunchKernel(struct kernel *function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
		   unsigned block_y, unsigned block_z, unsigned shared, void *stream, void **parameters, void **extra)
{
	int code = check_context(__func__);

	if (code || function != &kernel || stream)
		return code ?: CUDA_ERROR_INVALID_HANDLE;
	if (!blocks || !threads || threads > MAX_THREADS || grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 ||
	    !parameters || extra)
		return CUDA_ERROR_INVALID_VALUE;
	for (unsigned block = 0; block < blocks; block++)
		for (unsigned thread = 0; thread < threads && !sticky; thread++)
			sticky = run_thread(function, parameters, &memory, block, threads, thread);
	return CUDA_SUCCESS;
}

int cuCtxSynchronize(void)
{
	return check_context(__func__);
}

int cuMemcpyDtoH_v2(void *target, uint64_t address, size_t size)
{
	int code = check_context(__func__);
	const char *source = locate(&memory, address, size);

	if (code || !source)
		return code ?: CUDA_ERROR_INVALID_VALUE;
	memcpy(target, source, size);
	return CUDA_SUCCESS;
}
