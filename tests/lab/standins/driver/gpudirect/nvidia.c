// SPDX-License-Identifier: GPL-2.0-or-later
/* Built only for its symbol's version, without which Debian's kernel refuses the peer. NVIDIA's build the driver for it. */
#include <linux/module.h>

const char nvidia_version[] = "";
EXPORT_SYMBOL(nvidia_version);
MODULE_LICENSE("GPL v2");
