/* nvidia-smi's power limits and locked clocks, which a boot, a driver load and a reset forget. Each GPU is under load. */
#define LIMITS ROOT "/run/lab-gpu-limits-%u"
#define LIMIT_OPTIONS " -pl -lgc -lmc "
#define UNLIMIT_OPTIONS " -rgc -rmc --query-supported-clocks=memory,graphics "

struct limits {
	unsigned long load; /* of the driver */
	double power, least_power, most_power;
	unsigned clock, least_clock, most_clock, memory;
};

static inline struct limits read_limits(nvmlDevice_t gpu, char *path)
{
	const struct gpu_state *state = labState(gpu);
	struct limits kept, fresh = state->id == 0x2330 ? (struct limits){ 0, 700, 200, 700, 1980, 345, 1980, 2619 } :
				    IS_AMPERE(state)	? (struct limits){ 0, 400, 100, 400, 1410, 210, 1410, 1593 } :
							  (struct limits){ 0, 70, 60, 70, 1590, 300, 1590, 5001 };
	struct stat module;
	unsigned minor;

	nvmlDeviceGetMinorNumber(gpu, &minor);
	snprintf(path, PATH_MAX, LIMITS, minor);
	fresh.load = stat(ROOT "/sys/module/nvidia", &module) ? 0 : module.st_ino;
	int fd = open(path, O_RDONLY | O_CLOEXEC), is_kept = read(fd, &kept, sizeof(kept)) == sizeof(kept);

	close(fd);
	return is_kept && kept.load == fresh.load ? kept : fresh;
}

/* Returns whether the field is one of these. With no `out`, it reads no GPU. */
static inline int limit_field(const char *name, nvmlDevice_t gpu, char *out)
{
	char path[PATH_MAX];
	struct limits now = out ? read_limits(gpu, path) : (struct limits){};
	const struct { const char *name; double value; } fields[] = {
		{ "power.limit", now.power }, { "power.default_limit", now.most_power },
		{ "power.min_limit", now.least_power }, { "power.max_limit", now.most_power },
		{ "clocks.current.graphics", now.clock }, { "clocks.max.graphics", now.most_clock },
		{ "clocks.current.memory", now.memory },
	};

	for (unsigned i = 0; i < sizeof(fields) / sizeof(*fields); i++)
		if (!strcmp(name, fields[i].name))
			return !out || sprintf(out, "%.*f", *name == 'p' ? 2 : 0, fields[i].value);
	return 0;
}

static inline int set_limit(nvmlDevice_t gpu, const char *bus_id, const char *option, const char *given)
{
	char path[PATH_MAX];
	struct limits now = read_limits(gpu, path);
	unsigned low = 0, high = 0;

	if (option[1] == '-') {
		for (unsigned clock = now.most_clock; clock >= now.least_clock; clock -= 15)
			printf("%u, %u\n", now.memory, clock);
		return 0;
	}
	if (given && sscanf(given, "%u,%u", &low, &high) == 1)
		high = low;
	if (!strcmp(option, "-pl") && (atof(given) < now.least_power || atof(given) > now.most_power)) {
		printf("Provided power limit %.2f W is not a valid power limit which should be between %.2f W and %.2f W "
		       "for GPU %s\nTerminating early due to previous errors.\n", atof(given), now.least_power,
		       now.most_power, bus_id);
		return 2;
	} else if (!strcmp(option, "-pl")) {
		printf("Power limit for GPU %s was set to %.2f W from %.2f W.\n", bus_id, atof(given), now.power);
		now.power = atof(given);
	} else if (!strcmp(option, "-lgc")) {
		printf("GPU clocks set to \"(gpuClkMin %u, gpuClkMax %u)\" for GPU %s\n", low, high, bus_id);
		now.clock = (high + 7) / 15 * 15;
	} else if (!strcmp(option, "-rgc")) {
		now.clock = now.most_clock;
	} else if (!IS_AMPERE(labState(gpu))) {
		printf("Setting locked Memory clocks is not supported for GPU %s.\nTreating as warning and moving on.\n", bus_id);
	} else if (given) {
		printf("Memory clocks set to \"(memClkMin %d, memClkMax %d)\" for GPU %s\n", low, high, bus_id);
	}
	int fd = creat(path, 0644), failed = write(fd, &now, sizeof(now)) != sizeof(now);

	close(fd);
	puts(failed ? "Insufficient Permissions" : "All done.");
	return failed ? 4 : 0;
}
