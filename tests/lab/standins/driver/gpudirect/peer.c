// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Stands in for nvidia-fs.ko, whose devices the kernel makes, and for gdrdrv.ko, whose device takes a mknod. Each holds
 * nvidia.ko, and loads only under the driver that it was built against.
 */
#include <linux/device.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/version.h>

#include "nv-p2p.h"

extern const char nvidia_version[];
static const struct file_operations operations = { .owner = THIS_MODULE };
static struct class *class;
static int major;

static int __init peer_init(void)
{
	if (strcmp(nvidia_version, P2P_DRIVER)) {
		pr_err("@NAME@: disagrees about version of symbol nvidia_p2p_get_pages\n");
		return -EINVAL;
	}
	major = register_chrdev(0, "@NAME@", &operations);
	if (major < 0 || strcmp("@NAME@", "nvidia-fs"))
		return min(major, 0);
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 4, 0)
	class = class_create(THIS_MODULE, "nvidia-fs-class");
#else
	class = class_create("nvidia-fs-class");
#endif
	device_create(class, NULL, MKDEV(major, 0), NULL, "nvidia-fs0");
	return 0;
}

static void __exit peer_exit(void)
{
	if (class) {
		device_destroy(class, MKDEV(major, 0));
		class_destroy(class);
	}
	unregister_chrdev(major, "@NAME@");
}

module_init(peer_init);
module_exit(peer_exit);
MODULE_LICENSE("GPL v2");
MODULE_VERSION("@VERSION@");
MODULE_INFO(built_against, P2P_DRIVER);
