/* Stands in for nvidia-smi: the summary, -L, -q -x, --query-gpu, MIG and resets, with the real exit codes. */
#include <stdlib.h>
#include <strings.h>

#include "device.h"
#include "nvml.h"
#include "profiles.h"
#include "smi-limits.h"
#include "smi-mig.h"

#define MAX_QUERY 32

enum { INDEX, UUID, NAME, BUS_ID, DRIVER, PERSISTENCE, MIG, MIG_PENDING, FABRIC, FABRIC_STATUS, SERIAL,
       COMPUTE_CAP, COMPUTE_MODE, MEMORY_TOTAL, FIELDS };
static const char *const names[FIELDS] = {
	"index", "uuid", "name", "pci.bus_id", "driver_version", "persistence_mode", "mig.mode.current",
	"mig.mode.pending", "fabric.state", "fabric.status", "serial", "compute_cap", "compute_mode", "memory.total",
};
typedef char value[96];
static const char *asked[MAX_QUERY];
static int has_units = 1;

/* From captures of an H100 under driver 590: idle, under load, and idle with MIG on. Queries number them from FIELDS. */
static const struct reading {
	const char *name, *unit, *idle, *busy, *mig;
} readings[] = {
	{ "utilization.gpu", " %", "0", "100", NULL },
	{ "utilization.memory", " %", "0", "11", NULL },
	{ "utilization.encoder", " %", "0", "0", NULL },
	{ "utilization.decoder", " %", "0", "0", NULL },
	{ "memory.used", " MiB", "0", "19818", "59" },
	{ "memory.free", " MiB", "81081", "61263", "81022" },
	{ "memory.reserved", " MiB", "479", "479", "479" },
	{ "temperature.gpu", "", "41", "59", "42" },
	{ "temperature.memory", "", "48", "54", "48" },
	{ "power.draw", " W", "69.85", "631.95", "71.15" },
	{ "clocks.current.sm", " MHz", "345", "1980", "345" },
	{ "clocks.current.memory", " MHz", "2619", "2619", "2619" },
};
#define COLUMNS (FIELDS + (int)(sizeof(readings) / sizeof(*readings)))

static const char *name_of(int column)
{
	return column < FIELDS ? names[column] : readings[column - FIELDS].name;
}

/* A GPU is under load while anything but the driver's daemons has it open. */
static void print_column(int column, value *values, const struct gpu_state *state)
{
	if (column < FIELDS) {
		fputs(values[column], stdout);
		return;
	}
	const struct reading *reading = &readings[column - FIELDS];
	int is_busy = state->others > state->persistent + (state->fabric > FABRIC_DOWN);
	const char *text = state->mig.enabled ? reading->mig : is_busy ? reading->busy : reading->idle;

	printf("%s%s", text ? text : "[N/A]", text && has_units ? reading->unit : "");
}

static void usage(void)
{
	puts("Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.\n");
	exit(2);
}

static int parse_query(char *list, int *query)
{
	int length = 0;

	for (char *name = strtok(list, ","); name && length < MAX_QUERY; name = strtok(NULL, ",")) {
		int field = 0;

		while (field < COLUMNS && strcmp(name, name_of(field)))
			field++;
		asked[length] = name;
		if (field == COLUMNS && !limit_field(name, NULL, NULL)) {
			printf("Field \"%s\" is not a valid field to query.\n\n", name);
			exit(2);
		}
		query[length++] = field;
	}
	return length;
}

/* Returns whether a header is wanted. */
static int parse_format(char *list)
{
	int csv = 0, header = 1;

	for (char *word = strtok(list, ","); word; word = strtok(NULL, ","))
		if (!strcmp(word, "csv"))
			csv = 1;
		else if (!strcmp(word, "noheader"))
			header = 0;
		else if (!strcmp(word, "nounits"))
			has_units = 0;
		else
			usage();
	if (!csv)
		usage();
	return header;
}

static void initialise(void)
{
	int status = nvmlInit_v2();
	value version;

	if (status == NVML_SUCCESS)
		return;
	if (status == NVML_ERROR_DRIVER_NOT_LOADED) {
		puts("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. "
		     "Make sure that the latest NVIDIA driver is installed and running.\n");
		exit(status);
	}
	printf("Failed to initialize NVML: %s\n", nvmlErrorString(status));
	if (status != NVML_ERROR_LIB_RM_VERSION_MISMATCH)
		exit(255);
	nvmlSystemGetNVMLVersion(version, sizeof(version));
	*strrchr(version, '.') = '\0';
	printf("NVML library version: %s\n", strchr(version, '.') + 1);
	exit(status);
}

static const char *exclusive_file(nvmlDevice_t gpu)
{
	static char path[PATH_MAX];
	unsigned minor;

	nvmlDeviceGetMinorNumber(gpu, &minor);
	snprintf(path, sizeof(path), EXCLUSIVE, minor);
	return path;
}

static int set_compute_mode(nvmlDevice_t gpu, const char *mode, const char *bus_id)
{
	if (!strcmp(mode, "DEFAULT"))
		unlink(exclusive_file(gpu));
	else if (close(creat(exclusive_file(gpu), 0644)))
		return 4;
	printf("Set compute mode to %s for GPU %s.\nAll done.\n", mode, bus_id);
	return 0;
}

static void read_gpu(unsigned index, value *values)
{
	nvmlDevice_t gpu;
	nvmlPciInfo_t pci;
	int persistent;

	nvmlDeviceGetHandleByIndex_v2(index, &gpu);
	nvmlDeviceGetUUID(gpu, values[UUID], sizeof(value));
	nvmlDeviceGetName(gpu, values[NAME], sizeof(value));
	nvmlSystemGetDriverVersion(values[DRIVER], sizeof(value));
	nvmlDeviceGetPciInfo_v3(gpu, &pci);
	nvmlDeviceGetPersistenceMode(gpu, &persistent);
	sprintf(values[INDEX], "%u", index);
	strcpy(values[BUS_ID], pci.busId);
	sprintf(values[SERIAL], "16500000000%02u", pci.device);
	strcpy(values[PERSISTENCE], persistent ? "Enabled" : "Disabled");

	const struct gpu_state *state = labState(gpu);
	int fabric = state->id == 0x2330 ? state->fabric : FABRIC_NONE; /* GPUs before Hopper report none */

	strcpy(values[MIG], !HAS_MIG(state) ? "N/A" : state->mig.enabled ? "Enabled" : "Disabled");
	strcpy(values[MIG_PENDING], !HAS_MIG(state) ? "N/A" : state->mig.pending ? "Enabled" : "Disabled");
	strcpy(values[FABRIC], fabric == FABRIC_NONE ? "N/A" : fabric == FABRIC_UP ? "Completed" : "In Progress");
	strcpy(values[FABRIC_STATUS], fabric == FABRIC_UP ? "Success" : "N/A");
	strcpy(values[COMPUTE_CAP], IS_AMPERE(state) ? "8.0" : HAS_MIG(state) ? "9.0" : "[N/A]");
	strcpy(values[COMPUTE_MODE], access(exclusive_file(gpu), F_OK) ? "Default" : "Exclusive_Process");
	sprintf(values[MEMORY_TOTAL], "%d%s", IS_AMPERE(state) ? 81920 : HAS_MIG(state) ? 81559 : 15360,
		has_units ? " MiB" : "");
}

static void list_gpu(nvmlDevice_t gpu, value *values)
{
	nvmlDevice_t device;
	value name, uuid;

	printf("GPU %s: %s (UUID: %s)\n", values[INDEX], values[NAME], values[UUID]);
	for (unsigned index = 0; !nvmlDeviceGetMigDeviceHandleByIndex(gpu, index, &device); index++) {
		nvmlDeviceGetName(device, name, sizeof(name));
		nvmlDeviceGetUUID(device, uuid, sizeof(uuid));
		printf("  %-15s Device %2u: (UUID: %s)\n", strstr(name, "MIG"), index, uuid);
	}
}

static void report_fault(const char *pattern, unsigned minor)
{
	char path[PATH_MAX], line[512];

	snprintf(path, sizeof(path), pattern, minor);
	FILE *fault = fopen(path, "re");
	while (fault && fgets(line, sizeof(line), fault))
		fputs(line, stdout);
	if (fault)
		fclose(fault);
}

/* The figures of an H100's 1g.10gb, 2g.20gb and 3g.40gb. No capture shows the other profiles' there. */
static void report_mig_attributes(nvmlDevice_t device)
{
	static const struct { const char *name; int multiprocessors, engines, mib; } known[] = {
		{ "1g.10gb", 16, 1, 9984 }, { "2g.20gb", 32, 2, 20096 }, { "3g.40gb", 60, 3, 40448 },
	};
	value name;

	nvmlDeviceGetName(device, name, sizeof(name));
	for (unsigned i = 0; i < sizeof(known) / sizeof(*known); i++)
		if (strstr(name, "H100") && !strcmp(strrchr(name, ' ') + 1, known[i].name))
			printf("\t\t\t<device_attributes><shared><multiprocessor_count>%d</multiprocessor_count>"
			       "<copy_engine_count>%d</copy_engine_count><encoder_count>0</encoder_count>"
			       "<decoder_count>%d</decoder_count><ofa_count>0</ofa_count><jpg_count>%d</jpg_count>"
			       "</shared></device_attributes>\n\t\t\t<fb_memory_usage><total>%d MiB</total></fb_memory_usage>\n",
			       known[i].multiprocessors, known[i].engines, known[i].engines, known[i].engines, known[i].mib);
}

static void report_gpu(nvmlDevice_t gpu, value *values)
{
	nvmlDevice_t device;
	unsigned index, number;

	printf("\t<gpu id=\"%s\">\n\t\t<product_name>%s</product_name>\n\t\t<persistence_mode>%s</persistence_mode>\n"
	       "\t\t<mig_mode>\n\t\t\t<current_mig>%s</current_mig>\n\t\t\t<pending_mig>%s</pending_mig>\n\t\t</mig_mode>\n"
	       "\t\t<mig_devices>\n", values[BUS_ID], values[NAME], values[PERSISTENCE], values[MIG], values[MIG_PENDING]);
	for (index = 0; !nvmlDeviceGetMigDeviceHandleByIndex(gpu, index, &device); index++) {
		nvmlDeviceGetGpuInstanceId(device, &number);
		printf("\t\t<mig_device>\n\t\t\t<index>%u</index>\n\t\t\t<gpu_instance_id>%u</gpu_instance_id>\n"
		       "\t\t\t<compute_instance_id>0</compute_instance_id>\n", index, number);
		report_mig_attributes(device);
		puts("\t\t</mig_device>");
	}
	nvmlDeviceGetMinorNumber(gpu, &number);
	printf("%s\t\t</mig_devices>\n\t\t<uuid>%s</uuid>\n\t\t<minor_number>%u</minor_number>\n"
	       "\t\t<fabric>\n\t\t\t<state>%s</state>\n\t\t\t<status>%s</status>\n\t\t</fabric>\n",
	       index ? "" : "\t\t\tNone\n", values[UUID], number, values[FABRIC], values[FABRIC_STATUS]);
	if (HAS_MIG(labState(gpu)))
		printf("\t\t<fb_memory_usage>\n\t\t\t<total>%d MiB</total>\n\t\t</fb_memory_usage>\n",
		       IS_AMPERE(labState(gpu)) ? 81920 : 81559);
	report_fault(LASTING_FAULT, number);
	report_fault(PASSING_FAULT, number);
	puts("\t</gpu>");
}

static void summarise_gpu(unsigned index, value *values)
{
	if (!index)
		printf("| NVIDIA-SMI %-22s Driver Version: %-14s CUDA Version: %-8s |\n", VERSION, values[DRIVER],
		       CUDA_VERSION);
	printf("| %3u  %-29s %3s  | %18s Off | %20d |\n", index, values[NAME],
	       strcmp(values[PERSISTENCE], "Enabled") ? "Off" : "On", values[BUS_ID], 0);
}

static int is_one_of(const char *word, const char *words)
{
	char padded[64];

	snprintf(padded, sizeof(padded), " %s ", word);
	return !!strstr(words, padded);
}

/* By index, UUID or bus id, which may have the short domain of sysfs. */
static int is_chosen(const char *only, value *values)
{
	char list[512];

	if (!only)
		return 1;
	snprintf(list, sizeof(list), "%s", only);
	for (char *id = strtok(list, ","); id; id = strtok(NULL, ","))
		if (!strcmp(id, values[INDEX]) || !strcmp(id, values[UUID]) || !strcasecmp(id, values[BUS_ID]) ||
		    !strcasecmp(id, values[BUS_ID] + 4))
			return 1;
	return 0;
}

/* Returns the exit code with which the reset is refused, or 0. */
static int reset_refusal(const struct gpu_state *state, int is_whole_board)
{
	/* On an NVSwitch board, Ampere resets singly only through the fabric manager, which then is not in the way. */
	int is_managed = IS_AMPERE(state) && state->fabric > FABRIC_DOWN;

	if (!*ROOT && geteuid())
		return 4;
	if (!access(NO_RESET, F_OK) || (IS_AMPERE(state) && state->fabric == FABRIC_DOWN && !is_whole_board))
		return 3;
	return state->others > is_managed || is_held_by_drm() ? 255 : 0;
}

static void reset_gpu(nvmlDevice_t gpu, const char *bus_id)
{
	struct mig_state *mig = &labState(gpu)->mig;
	char fault[PATH_MAX];
	unsigned minor;

	*mig = (struct mig_state){ .known = mig->known, .enabled = mig->pending, .pending = mig->pending };
	labSave(gpu);
	nvmlDeviceGetMinorNumber(gpu, &minor);
	snprintf(fault, sizeof(fault), PASSING_FAULT, minor);
	unlink(fault);
	read_limits(gpu, fault);
	unlink(fault);
	unlink(exclusive_file(gpu));
	printf("GPU %s was successfully reset.\n", bus_id);
}

/* All that are chosen, or none. */
static int reset_gpus(const char *only, unsigned count)
{
	value values[MAX_GPUS][FIELDS];
	nvmlDevice_t gpus[MAX_GPUS];
	unsigned chosen = 0, busy = 0;
	int code = 0;

	for (unsigned index = 0; index < count; index++) {
		read_gpu(index, values[chosen]);
		nvmlDeviceGetHandleByIndex_v2(index, &gpus[chosen]);
		chosen += is_chosen(only, values[chosen]);
	}
	if (!chosen) {
		puts("No devices were found");
		return 6;
	}
	for (unsigned i = 0; i < chosen; i++) {
		int refusal = reset_refusal(labState(gpus[i]), chosen == count);

		if (!refusal)
			continue;
		printf("%s  GPU %s: %s\n", code ? "" : "The following GPUs could not be reset:\n", values[i][BUS_ID],
		       refusal == 4 ? "Insufficient Permissions" : refusal == 3 ? "Not Supported" : "In use by another client");
		busy += refusal == 255;
		code = refusal;
	}
	if (busy)
		printf("\n%u device%s currently being used by one or more other processes.\n", busy, busy > 1 ? "s are" : " is");
	for (unsigned i = 0; i < chosen && !code; i++)
		reset_gpu(gpus[i], values[i][BUS_ID]);
	if (!code)
		puts("All done.");
	return code;
}

int main(int argc, char **argv)
{
	int query[MAX_QUERY], length = 0, header = -1, list = 0, report = 0, xml = 0, mode = -1, matched = 0, code = 0;
	int is_mig = argc > 1 && !strcmp(argv[1], "mig"), reset = 0, persist = 0;
	struct mig_request request = { NULL };
	const char *only = NULL, *limit = NULL, *amount = NULL, *compute_mode = NULL;
	unsigned count;

	for (int i = 1 + is_mig; i < argc; i++)
		if (!strcmp(argv[i], "-i") && argv[i + 1])
			only = argv[++i];
		else if (is_mig && is_one_of(argv[i], " -lgip -lgipp -lgi -lci -dci -dgi "))
			request.action = argv[i];
		else if (is_mig && is_one_of(argv[i], " -cgi -cci ") && argv[i + 1])
			request.action = argv[i], request.list = argv[++i];
		else if (is_mig && !strcmp(argv[i], "-gi") && argv[i + 1])
			request.instance = atoi(argv[++i]);
		else if (is_mig && !strcmp(argv[i], "-C"))
			request.computes = 1;
		else if (!strcmp(argv[i], "-mig") && argv[i + 1] && is_one_of(argv[i + 1], " 0 1 "))
			mode = atoi(argv[++i]);
		else if (!strcmp(argv[i], "-pm") && argv[i + 1] && !strcmp(argv[i + 1], "1"))
			persist = ++i > 0;
		else if (is_one_of(argv[i], LIMIT_OPTIONS) && argv[i + 1])
			limit = argv[i], amount = argv[++i];
		else if (is_one_of(argv[i], UNLIMIT_OPTIONS))
			limit = argv[i];
		else if (!strcmp(argv[i], "-c") && argv[i + 1] && is_one_of(argv[i + 1], " DEFAULT EXCLUSIVE_PROCESS "))
			compute_mode = argv[++i];
		else if (is_one_of(argv[i], " -L --list-gpus "))
			list = 1;
		else if (is_one_of(argv[i], " -r --gpu-reset "))
			reset = 1;
		else if (!strcmp(argv[i], "-q"))
			report = 1;
		else if (!strcmp(argv[i], "-x"))
			xml = 1;
		else if (!strncmp(argv[i], "--query-gpu=", 12))
			length = parse_query(argv[i] + 12, query);
		else if (!strncmp(argv[i], "--format=", 9))
			header = parse_format(argv[i] + 9);
		else
			usage();
	if ((!length && !(limit && limit[1] == '-')) != (header < 0) || report != xml || is_mig != !!request.action || (is_mig && !only) ||
	    list + !!length + report + is_mig + reset + persist + (mode >= 0) > 1)
		usage();

	initialise();
	nvmlDeviceGetCount_v2(&count);
	if (reset)
		return reset_gpus(only, count);
	for (int i = 0; count && header > 0 && i < length; i++)
		printf("%s%s", asked[i], i + 1 < length ? ", " : "\n");
	for (unsigned index = 0; index < count && !code; index++) {
		value values[FIELDS], limited;
		nvmlDevice_t gpu;

		read_gpu(index, values);
		if (!is_chosen(only, values))
			continue;
		nvmlDeviceGetHandleByIndex_v2(index, &gpu);
		if (!matched++ && report)
			printf("<?xml version=\"1.0\" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM \"nvsmi_device_v13.dtd\">\n"
			       "<nvidia_smi_log>\n\t<driver_version>%s</driver_version>\n\t<cuda_version>%s</cuda_version>\n"
			       "\t<attached_gpus>%u</attached_gpus>\n", values[DRIVER], CUDA_VERSION, count);
		for (int i = 0; i < length; i++) {
			if (limit_field(asked[i], gpu, limited))
				fputs(limited, stdout);
			else
				print_column(query[i], values, labState(gpu));
			fputs(i + 1 < length ? ", " : "\n", stdout);
		}
		if (is_mig)
			code = run_mig(gpu, index, &request);
		else if (mode >= 0)
			code = set_mig_mode(gpu, mode);
		else if (limit)
			code = set_limit(gpu, values[BUS_ID], limit, amount);
		else if (persist)
			code = nvmlDeviceSetPersistenceMode(gpu, 1) ? 255 : 0;
		else if (compute_mode)
			code = set_compute_mode(gpu, compute_mode, values[BUS_ID]);
		else if (list)
			list_gpu(gpu, values);
		else if (report)
			report_gpu(gpu, values);
		else if (!length)
			summarise_gpu(index, values);
	}
	if (!matched) {
		puts("No devices were found");
		return 6;
	}
	if (report)
		puts("</nvidia_smi_log>");
	return code;
}
