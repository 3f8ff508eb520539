/* How both libraries talk to the stand-in kernel module. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "module/state.h"

/* Tests without a VM build against a directory of plain files. */
#ifndef ROOT
#define ROOT ""
#endif
/* Ampere keeps its MIG mode on the card, and a hypervisor may forbid the reset that changes it. */
#define INFOROM ROOT "/var/lib/lab-inforom-%s"
#define EXCLUSIVE ROOT "/run/lab-exclusive-%u" /* while that GPU's compute mode is EXCLUSIVE_PROCESS */
#define NO_RESET ROOT "/etc/lab-no-gpu-reset"
/* By minor: XML for the GPU's report. A reset or a boot ends the first, and nothing ends the second. */
#define PASSING_FAULT ROOT "/run/lab-gpu-fault-%u"
#define LASTING_FAULT ROOT "/etc/lab-gpu-fault-%u"

enum driver { DRIVER_READY, DRIVER_ABSENT, DRIVER_DENIED, DRIVER_MISMATCH };

static inline int is_host_root(void)
{
	return !geteuid() && !access(ROOT "/run/udev/control", F_OK);
}

static inline int major_of(const char *wanted)
{
	FILE *devices = fopen("/proc/devices", "re");
	char line[64], name[32];
	int major, found = -1;

	while (devices && found < 0 && fgets(line, sizeof(line), devices))
		if (sscanf(line, "%d %31s", &major, name) == 2 && !strcmp(name, wanted))
			found = major;
	if (devices)
		fclose(devices);
	return found;
}

/* Like the real libraries, make a missing node when root on the host. A container has only what it was given. */
static inline int open_node(const char *path, int major, int minor)
{
	int made = is_host_root() && !mknod(path, S_IFCHR, makedev(major, minor));

	if (made)
		chmod(path, 0666);
	int fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0 && made) {
		int error = errno;
		unlink(path);
		errno = error;
	}
	return fd;
}

static inline int open_gpu(int minor)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), ROOT "/dev/nvidia%d", minor);
	return open_node(path, NVIDIA_MAJOR, minor);
}

static inline int read_state(int fd, struct gpu_state *state)
{
	return pread(fd, state, sizeof(*state), 0) == sizeof(*state);
}

/* Fails for a MIG device that does not exist, or that the caller was not given. */
static inline int open_cap(int gpu, int slice, int flags)
{
	char path[PATH_MAX];
	struct stat found;

	snprintf(path, sizeof(path), ROOT "/dev/nvidia-caps/nvidia-cap%d", CAP_MINOR(gpu, slice));
	if (is_host_root()) {
		dev_t number = makedev(major_of("nvidia-caps"), CAP_MINOR(gpu, slice));

		if (!stat(path, &found) && found.st_rdev != number)
			unlink(path);
		mkdir(ROOT "/dev/nvidia-caps", 0755);
		if (!mknod(path, S_IFCHR, number))
			chmod(path, 0666);
	}
	return open(path, flags | O_CLOEXEC);
}

/* With modeset=1, nvidia_drm is a client of every GPU, and no process shows it. */
static inline int is_held_by_drm(void)
{
	FILE *modeset = fopen(ROOT "/sys/module/nvidia_drm/parameters/modeset", "re");
	int is_on = modeset && fgetc(modeset) == 'Y';

	if (modeset)
		fclose(modeset);
	return is_on;
}

/* On success the control device stays open, which pins the module. */
static inline enum driver open_driver(int *control)
{
	char version[32] = "";

	if (access(ROOT "/proc/driver/nvidia/version", F_OK))
		return DRIVER_ABSENT;
	*control = open_node(ROOT "/dev/nvidiactl", NVIDIA_MAJOR, CONTROL_MINOR);
	if (*control < 0)
		return errno == EPERM ? DRIVER_DENIED : DRIVER_ABSENT;
	if (read(*control, version, sizeof(version) - 1) > 0 && !strcmp(version, VERSION))
		return DRIVER_READY;
	close(*control);
	return DRIVER_MISMATCH;
}
