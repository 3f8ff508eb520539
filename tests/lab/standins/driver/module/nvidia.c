// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Stands in for nvidia.ko. Reading /dev/nvidiactl gives the version, and state.h says what /dev/nvidiaN holds.
 * Persistence lasts until the file that set it is closed. Likewise, a write to /dev/nvidiactl brings the fabric up.
 */
#include <linux/dmi.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

#include "state.h"

#define CAP_MINORS (MAX_GPUS * CAPS_PER_GPU)
#define TRAINING_TIME (5 * HZ)

#if OPEN_FLAVOUR
#define BANNER "Open Kernel Module for x86_64  " VERSION "  Release Build  (lab@gpunode)"
MODULE_LICENSE("Dual MIT/GPL");
#else
#define BANNER "x86_64 Kernel Module  " VERSION
MODULE_LICENSE("NVIDIA");
#endif
MODULE_VERSION(VERSION);

/* As with the real ones, these show in /proc/driver/nvidia/params and not in sysfs. */
static int NVreg_EnableStreamMemOPs, NVreg_RestrictProfilingToAdminUsers = 1;
module_param(NVreg_EnableStreamMemOPs, int, 0);
module_param(NVreg_RestrictProfilingToAdminUsers, int, 0);

static struct gpu {
	struct pci_dev *pci;
	struct proc_dir_entry *proc;
	struct file *persistent;
	char uuid[41];
	atomic_t opens, busy[SLICES];
	struct mig_state mig;
} gpus[MAX_GPUS];
static int gpu_count, switch_count, caps_major, imex_major;
static const struct file_operations imex_operations = { .owner = THIS_MODULE };
static struct file *fabric_manager;
static unsigned long fabric_trained;
static struct proc_dir_entry *proc_root, *proc_gpus, *proc_nvswitch, *proc_switches;

/* nvidia-uvm refers to this, which makes it depend on this module. */
const char nvidia_version[] = VERSION;
EXPORT_SYMBOL(nvidia_version);

static int device_open(struct inode *inode, struct file *file)
{
	unsigned int minor = iminor(inode);

	if (minor == CONTROL_MINOR)
		return 0;
	if (minor >= MAX_GPUS || !gpus[minor].pci)
		return -ENODEV;
	file->private_data = &gpus[minor];
	atomic_inc(&gpus[minor].opens);
	return 0;
}

static int fabric_state(void)
{
	if (!switch_count)
		return FABRIC_NONE;
	return !fabric_manager ? FABRIC_DOWN : time_before(jiffies, fabric_trained) ? FABRIC_TRAINING : FABRIC_UP;
}

static ssize_t device_read(struct file *file, char __user *buffer, size_t size, loff_t *offset)
{
	struct gpu *gpu = file->private_data;
	struct gpu_state state = {};
	int slice;

	if (!gpu)
		return simple_read_from_buffer(buffer, size, offset, VERSION, strlen(VERSION));
	if (!gpu->pci)
		return -EIO;
	scnprintf(state.address, sizeof(state.address), "%s", pci_name(gpu->pci));
	scnprintf(state.uuid, sizeof(state.uuid), "%s", gpu->uuid);
	state.id = gpu->pci->device;
	state.persistent = !!gpu->persistent;
	state.fabric = fabric_state();
	state.others = min(atomic_read(&gpu->opens) - 1, 255);
	for (slice = 0; slice < SLICES; slice++)
		state.busy[slice] = !!atomic_read(&gpu->busy[slice]);
	state.mig = gpu->mig;
	return simple_read_from_buffer(buffer, size, offset, &state, sizeof(state));
}

static ssize_t device_write(struct file *file, const char __user *buffer, size_t size, loff_t *offset)
{
	struct gpu *gpu = file->private_data;
	struct mig_state mig;

	if (!gpu) {
		fabric_trained = jiffies + TRAINING_TIME;
		fabric_manager = file;
	} else if (*offset == offsetof(struct gpu_state, persistent)) {
		gpu->persistent = file;
	} else if (*offset == offsetof(struct gpu_state, mig) && size == sizeof(mig)) {
		if (copy_from_user(&mig, buffer, sizeof(mig)))
			return -EFAULT;
		gpu->mig = mig;
	} else {
		return -EINVAL;
	}
	return size;
}

static int device_release(struct inode *inode, struct file *file)
{
	struct gpu *gpu = file->private_data;

	if (fabric_manager == file)
		fabric_manager = NULL;
	if (gpu && gpu->persistent == file)
		gpu->persistent = NULL;
	if (gpu)
		atomic_dec(&gpu->opens);
	return 0;
}

/* Opened for writing, a MIG device's file stands for a CUDA context on it. */
static int cap_open(struct inode *inode, struct file *file)
{
	int number = iminor(inode) / CAPS_PER_GPU, slice;

	for (slice = 0; slice < SLICES; slice++) {
		if (iminor(inode) != CAP_MINOR(number, slice) || !gpus[number].mig.compute[slice])
			continue;
		if (file->f_mode & FMODE_WRITE) {
			file->private_data = &gpus[number].busy[slice];
			atomic_inc(file->private_data);
		}
		return 0;
	}
	return -ENODEV;
}

static int cap_release(struct inode *inode, struct file *file)
{
	if (file->private_data)
		atomic_dec(file->private_data);
	return 0;
}

static const struct file_operations cap_operations = { .owner = THIS_MODULE, .open = cap_open, .release = cap_release };

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = device_open,
	.read = device_read,
	.write = device_write,
	.release = device_release,
};

static int show_version(struct seq_file *file, void *unused)
{
	seq_puts(file, "NVRM version: NVIDIA UNIX " BANNER "  Mon Jan  5 12:00:00 UTC 2026\n"
		       "GCC version:  gcc version " __VERSION__ "\n");
	return 0;
}

static int show_params(struct seq_file *file, void *unused)
{
	seq_printf(file, "ModifyDeviceFiles: 1\nEnableStreamMemOPs: %u\nRmProfilingAdminOnly: %u\nRegistryDwords: \"\"\n",
		   NVreg_EnableStreamMemOPs, NVreg_RestrictProfilingToAdminUsers);
	return 0;
}

static int show_gpu(struct seq_file *file, void *unused)
{
	struct gpu *gpu = file->private;

	seq_printf(file, "GPU UUID: \t %s\nBus Location: \t %s\nDevice Minor: \t %td\n", gpu->uuid, pci_name(gpu->pci),
		   gpu - gpus);
	return 0;
}

static int probe(struct pci_dev *pci, const struct pci_device_id *id)
{
	struct gpu *gpu = gpus;

	while (gpu->pci)
		if (++gpu == gpus + MAX_GPUS)
			return -ENOSPC;
	gpu->pci = pci;
	gpu->mig = (struct mig_state){};
	/* The same after a reboot, and different on another VM. */
	scnprintf(gpu->uuid, sizeof(gpu->uuid), "GPU-%.34s%02x", dmi_get_system_info(DMI_PRODUCT_UUID),
		  PCI_SLOT(pci->devfn));
	gpu->proc = proc_mkdir(pci_name(pci), proc_gpus);
	proc_create_single_data("information", 0444, gpu->proc, show_gpu, gpu);
	pci_set_drvdata(pci, gpu);
	gpu_count++;
	return 0;
}

static void remove(struct pci_dev *pci)
{
	struct gpu *gpu = pci_get_drvdata(pci);

	proc_remove(gpu->proc);
	gpu->pci = NULL;
	gpu_count--;
}

static const struct pci_device_id ids[] = {
	{ PCI_DEVICE(PCI_VENDOR_ID_NVIDIA, PCI_ANY_ID), .class = PCI_BASE_CLASS_DISPLAY << 16, .class_mask = 0xff0000 },
	{}
};
MODULE_DEVICE_TABLE(pci, ids);

static struct pci_driver driver = { .name = "nvidia", .id_table = ids, .probe = probe, .remove = remove };

static int probe_switch(struct pci_dev *pci, const struct pci_device_id *id)
{
	pci_set_drvdata(pci, proc_mkdir(pci_name(pci), proc_switches));
	switch_count++;
	return 0;
}

static void remove_switch(struct pci_dev *pci)
{
	proc_remove(pci_get_drvdata(pci));
	switch_count--;
}

static const struct pci_device_id switch_ids[] = {
	{ PCI_DEVICE(PCI_VENDOR_ID_NVIDIA, PCI_ANY_ID), .class = PCI_CLASS_BRIDGE_OTHER << 8, .class_mask = 0xffff00 },
	{}
};

static struct pci_driver switch_driver = {
	.name = "nvidia-nvswitch", .id_table = switch_ids, .probe = probe_switch, .remove = remove_switch,
};

static int no_gpu(void)
{
	struct pci_dev *pci = NULL;
	int taken = 0;

	while ((pci = pci_get_device(PCI_VENDOR_ID_NVIDIA, PCI_ANY_ID, pci)))
		taken += pci->class >> 16 == PCI_BASE_CLASS_DISPLAY;
	if (taken)
		pr_warn("NVRM: The NVIDIA probe routine was not called for %d device(s).\n", taken);
	else
		pr_warn("NVRM: No NVIDIA GPU found.\n");
	return -ENODEV;
}

static int __init nvidia_init(void)
{
	int error;

	proc_root = proc_mkdir("driver/nvidia", NULL);
	proc_gpus = proc_mkdir("gpus", proc_root);
	proc_nvswitch = proc_mkdir("driver/nvidia-nvswitch", NULL);
	proc_switches = proc_mkdir("devices", proc_nvswitch);
	error = pci_register_driver(&driver);
	if (error)
		goto remove_proc;
	error = gpu_count ? __register_chrdev(NVIDIA_MAJOR, 0, MAX_GPUS, "nvidia", &operations) : no_gpu();
	if (error)
		goto unregister_driver;
	error = __register_chrdev(NVIDIA_MAJOR, CONTROL_MINOR, 1, "nvidiactl", &operations);
	if (error)
		goto unregister_gpus;
	error = caps_major = __register_chrdev(0, 0, CAP_MINORS, "nvidia-caps", &cap_operations);
	if (error < 0)
		goto unregister_control;
	error = imex_major = __register_chrdev(0, 0, 1, "nvidia-caps-imex-channels", &imex_operations);
	if (error < 0)
		goto unregister_caps;
	error = pci_register_driver(&switch_driver);
	if (error)
		goto unregister_imex;
	proc_create_single("params", 0444, proc_root, show_params);
	proc_create_single("version", 0444, proc_root, show_version);
	pr_info("NVRM: loading NVIDIA UNIX " BANNER "\n");
	return 0;

unregister_imex:
	__unregister_chrdev(imex_major, 0, 1, "nvidia-caps-imex-channels");
unregister_caps:
	__unregister_chrdev(caps_major, 0, CAP_MINORS, "nvidia-caps");
unregister_control:
	__unregister_chrdev(NVIDIA_MAJOR, CONTROL_MINOR, 1, "nvidiactl");
unregister_gpus:
	__unregister_chrdev(NVIDIA_MAJOR, 0, MAX_GPUS, "nvidia");
unregister_driver:
	pci_unregister_driver(&driver);
remove_proc:
	proc_remove(proc_nvswitch);
	proc_remove(proc_root);
	return error;
}

static void __exit nvidia_exit(void)
{
	pci_unregister_driver(&switch_driver);
	proc_remove(proc_nvswitch);
	__unregister_chrdev(imex_major, 0, 1, "nvidia-caps-imex-channels");
	__unregister_chrdev(caps_major, 0, CAP_MINORS, "nvidia-caps");
	__unregister_chrdev(NVIDIA_MAJOR, CONTROL_MINOR, 1, "nvidiactl");
	__unregister_chrdev(NVIDIA_MAJOR, 0, MAX_GPUS, "nvidia");
	pci_unregister_driver(&driver);
	proc_remove(proc_root);
}

module_init(nvidia_init);
module_exit(nvidia_exit);
