/* Pure. Each setting's name, unit, range, default and help. A test holds docs/settings.md to it. */
#include "settings/table.h"

#include "base/paths.h"
#include "base/text.h"
#include "settings/quantity.h"

#define YEAR_MS (UINT64_C(365) * 24 * 3600 * 1000)
#define MOST_BYTES (MIB * GIB)
/* Two streams of this size still fit in one reply. */
#define MOST_OUTPUT_BYTES (31 * MIB)

#define FIELD(type, member) offsetof(type, member), sizeof(((type *)NULL)->member)
#define SERVER(member) FIELD(struct settings, server.member)
#define FLEET(member) FIELD(struct settings, fleet.member)
#define POOL(member) FIELD(struct pool_settings, member)
#define TENANT(member) FIELD(struct tenant_settings, member)
#define NETWORK(member) FIELD(struct settings, network.member)
#define CREDENTIAL(member) FIELD(struct credential_settings, member)
#define RANGE(in, from, to) .unit = (in), .least = (from), .most = (to)

const char *const settings_section_names[] = { "server",  "fleet",      "pool", "tenant",
					       "network", "credential", NULL };

static const char *const runtimes[] = { "python", "shell",   "node", "command",
					"wasi",   "quickjs", NULL };
static const char *const starts[] = { "fork", "exec", NULL };
static const char *const accelerators[] = { "kvm", "tcg", NULL };
static const char *const cgroup_needs[] = { "none", "required", NULL };
static const char *const contents[] = { "full", "hash", "none", NULL };
static const char *const scratch_places[] = { "memory", "disk", NULL };
static const char *const answers[] = { "no", "yes", NULL };

/* clang-format off */
static const struct setting server_rows[] = {
	{ "socket", SETTING_PATH, SERVER(socket), "",
	  .help = "the Unix socket that clients connect to", .needs_restart = true },
	{ "state_dir", SETTING_PATH, SERVER(state_dir), "",
	  .help = "the folder for the daemon's own files" },
	{ "audit", SETTING_PATH, SERVER(audit), "",
	  .help = "the audit trail's file, or none to turn it off" },
	{ "audit_content", SETTING_CHOICE, SERVER(audit_content), "full",
	  "what the audit trail keeps of code, input and output", .choices = contents },
	{ "max_running", SETTING_QUANTITY, SERVER(max_running), "",
	  "jobs executing at once", RANGE(UNIT_COUNT, 1, 65536) },
	{ "max_queue", SETTING_QUANTITY, SERVER(max_queue), "4096",
	  "requests waiting; more are refused as busy", RANGE(UNIT_COUNT, 0, 1000000) },
	{ "max_queue_bytes", SETTING_QUANTITY, SERVER(max_queue_bytes), "512MiB",
	  "size of all waiting requests together", RANGE(UNIT_BYTES, KIB, MOST_BYTES) },
	{ "max_connections", SETTING_QUANTITY, SERVER(max_connections), "4096",
	  "clients connected at once", RANGE(UNIT_COUNT, 1, 1000000) },
	{ "memory_budget", SETTING_QUANTITY, SERVER(memory_budget_bytes), "",
	  "memory for all sandboxes; each one in use reserves its limit from it",
	  RANGE(UNIT_BYTES, MIB, MOST_BYTES) },
	{ "snapshot_budget", SETTING_QUANTITY, SERVER(snapshots.budget_bytes), "16GiB",
	  "disk for all snapshots and paused leases", RANGE(UNIT_BYTES, 0, MOST_BYTES),
	  .may_be_none = true },
	{ "max_snapshots", SETTING_QUANTITY, SERVER(snapshots.max_count), "10000",
	  "snapshots and paused leases in all", RANGE(UNIT_COUNT, 0, 1000000) },
	{ "snapshot_ttl_max", SETTING_QUANTITY, SERVER(snapshots.ttl_max_ms), "none",
	  "the longest that a new snapshot is kept", RANGE(UNIT_MS, 1, 10 * YEAR_MS),
	  .may_be_none = true },
	{ "fair_share", SETTING_FLAG, SERVER(fair_share), "yes",
	  "whether each tenant must leave room for the others", .choices = answers },
	{ "drain", SETTING_QUANTITY, SERVER(drain_ms), "30s",
	  "how long SIGTERM waits for runs and leases", RANGE(UNIT_MS, 0, YEAR_MS) },
	{ "shrink", SETTING_QUANTITY, SERVER(shrink_ms), "30s",
	  "how long a pool keeps extra ready sandboxes after a burst", RANGE(UNIT_MS, 1, YEAR_MS) },
	{ "user", SETTING_WORD, SERVER(user), "",
	  .help = "the user that handles requests, when started as root", .needs_restart = true },
	{ "socket_group", SETTING_WORD, SERVER(socket_group), "",
	  .help = "the group that may connect, besides the socket's owner", .needs_restart = true },
	{ "uid_range", SETTING_UID_RANGE, 0, 0, "1900000000-1900999999",
	  .help = "the host uids that sandboxes take, when started as root" },
	{ "cgroups", SETTING_FLAG, SERVER(cgroups_required), "required",
	  "whether cgroups are required; none uses rlimits instead", .choices = cgroup_needs,
	  .needs_restart = true },
	{ "default_pools", SETTING_FLAG, FIELD(struct settings, default_pools), "",
	  "whether to keep the default pools beside those in the file", .choices = answers },
	{ "metrics", SETTING_ADDRESS, SERVER(metrics), "",
	  .help = "where to serve metrics and the health check", .needs_restart = true },
};

static const struct setting fleet_rows[] = {
	{ "redis", SETTING_REDIS_URL, FLEET(redis), "redis://127.0.0.1:6379",
	  .help = "the URL of the Redis server" },
	{ "redis_ca_file", SETTING_PATH, FLEET(redis_ca_file), "",
	  .help = "a PEM file of the CAs that may sign a rediss:// server's certificate" },
	{ "name", SETTING_WORD, SERVER(host), "",
	  .help = "this host's name, unique in the fleet", .needs_restart = true },
	{ "listen", SETTING_ADDRESS, FLEET(listen), "",
	  .help = "where to accept other hosts; without it, this host takes no work from them",
	  .needs_restart = true },
	{ "advertise", SETTING_ADDRESS, FLEET(advertise), "",
	  .help = "where other hosts connect, if that differs from listen" },
	{ "prefix", SETTING_WORD, FLEET(prefix), "sandpool",
	  .help = "the start of this fleet's keys in Redis" },
	{ "secret_file", SETTING_PATH, FLEET(secret_file), "/etc/sandpool/fleet.key",
	  .help = "a file of 32 bytes or more that all hosts share" },
};

static const struct setting pool_rows[] = {
	{ "runtime", SETTING_CHOICE, POOL(runtime), "",
	  "what runs a job's code", .choices = runtimes },
	{ "interpreter", SETTING_PROGRAM, POOL(interpreter), "",
	  .help = "the python, bash or node to use" },
	{ "command", SETTING_COMMAND, POOL(command), "",
	  .help = "the command line to run, with {file} for the code's path" },
	{ "preload", SETTING_MODULES, POOL(preload), "",
	  .help = "modules that are imported before a job arrives" },
	{ "warm", SETTING_QUANTITY, POOL(warm), "8",
	  "sandboxes kept ready, at least", RANGE(UNIT_COUNT, 0, SETTINGS_MAX_SANDBOXES) },
	{ "max", SETTING_QUANTITY, POOL(max), "256",
	  "sandboxes alive, at most", RANGE(UNIT_COUNT, 1, SETTINGS_MAX_SANDBOXES) },
	{ "lazy", SETTING_FLAG, POOL(lazy), "no",
	  "whether to build no sandbox until the first request", .choices = answers },
	{ "debugging", SETTING_FLAG, POOL(debugging), "no",
	  "whether a sandbox's processes may trace each other", .choices = answers },
	{ "isolation", SETTING_CHOICE, POOL(isolation), "process",
	  "the isolation tier", .choices = isolation_names },
	{ "accelerator", SETTING_CHOICE, POOL(accelerator), "kvm",
	  "what runs a virtual machine; tcg is emulation, for tests", .choices = accelerators },
	{ "kernel", SETTING_ABSOLUTE_PATH, POOL(kernel), PATHS_VM_KERNEL,
	  .help = "a folder with a virtual machine's kernel and initramfs" },
	{ "module", SETTING_ABSOLUTE_PATH, POOL(module), "",
	  .help = "the WASI command that a wasm pool runs" },
	{ "scratch_on", SETTING_CHOICE, POOL(standard.scratch_on), "memory",
	  "where a sandbox's files are kept", .choices = scratch_places },
	{ "overlay", SETTING_FLAG, POOL(overlay), "yes",
	  "whether a snapshot's many files are mounted instead of copied", .choices = answers },
	{ "start", SETTING_CHOICE, POOL(start), "fork",
	  "exec starts each Python afresh instead of forking a template", .choices = starts },
	{ "template_ttl", SETTING_QUANTITY, POOL(template_ttl_ms), "1h",
	  "how often the template is replaced", RANGE(UNIT_MS, 100, YEAR_MS) },
	{ "start_timeout", SETTING_QUANTITY, POOL(start_timeout_ms), "1min",
	  "time allowed for preload, and for building one sandbox", RANGE(UNIT_MS, 100, YEAR_MS) },
	{ "zygotes", SETTING_QUANTITY, POOL(zygotes), "",
	  "processes that build the pool's sandboxes in parallel", RANGE(UNIT_COUNT, 1, 64) },
	{ "root", SETTING_ABSOLUTE_PATH, POOL(root), "",
	  .help = "a folder to use as the root file system, instead of the host's programs" },
	{ "user", SETTING_WORD, POOL(user), SETTINGS_DEFAULT_USER,
	  .help = "the name that code runs under, with its home in /home/NAME" },
	{ "mount", SETTING_MOUNT, 0, 0, "",
	  .help = "a host path to show read-only, as SOURCE:TARGET; may repeat" },
	{ "allow_hosts", SETTING_HOSTS, POOL(allow_hosts), "",
	  .help = "the hosts that a request may ask to reach; may repeat" },
};

static const struct setting tenant_rows[] = {
	{ "uids", SETTING_UIDS, 0, 0, "",
	  .help = "callers who belong to the tenant, by uid" },
	{ "token_file", SETTING_PATH, TENANT(token_file), "",
	  .help = "a file with the token that a caller may give instead" },
	{ "pools", SETTING_POOL_NAMES, TENANT(pools), "",
	  .help = "the pools that it may use" },
	{ "max_sandboxes", SETTING_QUANTITY, TENANT(max_sandboxes), "none",
	  "sandboxes that it may hold at once, across the fleet",
	  RANGE(UNIT_COUNT, 0, UINT32_MAX), .may_be_none = true },
	{ "snapshot_budget", SETTING_QUANTITY, TENANT(snapshots.budget_bytes), "none",
	  "disk for its snapshots and paused leases on this host",
	  RANGE(UNIT_BYTES, 0, MOST_BYTES), .may_be_none = true },
	{ "max_snapshots", SETTING_QUANTITY, TENANT(snapshots.max_count), "none",
	  "its snapshots and paused leases on this host", RANGE(UNIT_COUNT, 0, 1000000),
	  .may_be_none = true },
	{ "snapshot_ttl_max", SETTING_QUANTITY, TENANT(snapshots.ttl_max_ms), "none",
	  "the longest that a new snapshot of its own is kept", RANGE(UNIT_MS, 1, 10 * YEAR_MS),
	  .may_be_none = true },
	{ "isolation", SETTING_CHOICE, TENANT(isolation), "process",
	  "the weakest tier that it may use", .choices = isolation_names },
	{ "audit_content", SETTING_CHOICE, TENANT(audit_content), "",
	  "what the audit trail keeps of its code, input and output", .choices = contents },
	{ "allow_hosts", SETTING_HOSTS, TENANT(allow_hosts), "",
	  .help = "the hosts that it may ask to reach, within the pool's; may repeat" },
};

static const struct setting network_rows[] = {
	{ "nameserver", SETTING_NAMESERVER, NETWORK(nameserver), "",
	  .help = "the address of the name server that the proxy asks", .needs_restart = true },
	{ "ca_file", SETTING_PATH, NETWORK(ca_file), "",
	  .help = "a PEM file of CAs that the proxy and the sandboxes trust, besides the system's" },
	{ "max_connections", SETTING_QUANTITY, NETWORK(max_connections), "1024",
	  "connections through the proxy at once", RANGE(UNIT_COUNT, 1, 65536) },
	{ "max_per_sandbox", SETTING_QUANTITY, NETWORK(max_per_sandbox), "64",
	  "connections through the proxy at once, for one sandbox", RANGE(UNIT_COUNT, 1, 128) },
	{ "connect_timeout", SETTING_QUANTITY, NETWORK(connect_timeout_ms), "10s",
	  "time to look a host up and reach it", RANGE(UNIT_MS, 100, YEAR_MS) },
	{ "idle_timeout", SETTING_QUANTITY, NETWORK(idle_timeout_ms), "5min",
	  "how long a connection may carry nothing", RANGE(UNIT_MS, 100, YEAR_MS) },
	{ "max_age", SETTING_QUANTITY, NETWORK(max_age_ms), "1h",
	  "how long a connection may last", RANGE(UNIT_MS, 100, YEAR_MS) },
};

static const struct setting credential_rows[] = {
	{ "url", SETTING_ORIGIN, CREDENTIAL(origin), "",
	  .help = "the scheme, host and port whose requests get the credential" },
	{ "secret_file", SETTING_PATH, CREDENTIAL(secret_file), "",
	  .help = "a file with the token or password" },
	{ "user", SETTING_WORD, CREDENTIAL(user), "",
	  .help = "the name for Basic authentication; without it, the secret is a Bearer token" },
	{ "header", SETTING_HEADER, CREDENTIAL(header), "Authorization",
	  .help = "the header to send it in; any but the default holds only the secret" },
	{ "pools", SETTING_POOL_NAMES, CREDENTIAL(pools), "",
	  .help = "the pools whose sandboxes get it" },
	{ "tenants", SETTING_TENANT_NAMES, CREDENTIAL(tenants), "",
	  .help = "the tenants whose sandboxes get it" },
};
/* clang-format on */

static void add_rows(struct setting_list *list, const struct setting *rows, size_t count)
{
	CHECK(list->count + count <= SETTING_MAX_KEYS);
	memcpy(list->rows + list->count, rows, count * sizeof(*rows));
	list->count += count;
}

/* Adds the row for one limit of the struct limits at `offset`. */
static void add_limit(struct setting_list *list, enum limit limit, const char *suffix,
		      size_t offset, uint64_t standard)
{
	static const uint64_t most[] = { [UNIT_MS] = YEAR_MS,
					 [UNIT_MILLICPUS] = 4096000,
					 [UNIT_BYTES] = MOST_BYTES,
					 [UNIT_COUNT] = 4000000 };
	const struct limit_info *info = &limit_table[limit];
	struct setting row = {
		.kind = SETTING_QUANTITY,
		.offset = offset + limit * sizeof(uint64_t),
		.size = sizeof(uint64_t),
		.help = info->help,
		RANGE(info->unit, info->least,
		      limit == LIMIT_OUTPUT ? MOST_OUTPUT_BYTES : most[info->unit]),
		.may_be_none = standard == LIMIT_NONE,
	};
	AUTO_BUF struct buf text = { 0 };
	quantity_format(&text, standard, info->unit);
	CHECK(!text.failed);
	text_format(row.standard, sizeof(row.standard), "%s", text.data);
	text_format(row.key, sizeof(row.key), "%s%s", info->name, suffix);
	add_rows(list, &row, 1);
}

/* Adds the rows for a default and a ceiling. Without `has_default`, the default is left 0. */
static void add_lease_time(struct setting_list *list, enum lease_time time, size_t standard_offset,
			   size_t ceiling_offset, bool has_default)
{
	const struct lease_time_info *info = &lease_time_table[time];
	struct setting row = {
		.kind = SETTING_QUANTITY,
		.offset = standard_offset + time * sizeof(uint64_t),
		.size = sizeof(uint64_t),
		.help = info->help,
		RANGE(UNIT_MS, 1, YEAR_MS),
	};
	AUTO_BUF struct buf text = { 0 };
	quantity_format(&text, info->standard, UNIT_MS);
	CHECK(!text.failed);
	text_format(row.standard, sizeof(row.standard), "%s", has_default ? text.data : "");
	text_format(row.key, sizeof(row.key), "%s", info->name);
	add_rows(list, &row, 1);

	row.offset = ceiling_offset + time * sizeof(uint64_t);
	row.may_be_none = true;
	text_format(row.standard, sizeof(row.standard), "none");
	text_format(row.key, sizeof(row.key), "%s", info->ceiling_name);
	add_rows(list, &row, 1);
}

void settings_list(enum section section, struct setting_list *ret)
{
	static const struct {
		const struct setting *rows;
		size_t count;
	} tables[SECTION_COUNT] = {
		[SECTION_SERVER] = { server_rows, ARRAY_LEN(server_rows) },
		[SECTION_FLEET] = { fleet_rows, ARRAY_LEN(fleet_rows) },
		[SECTION_POOL] = { pool_rows, ARRAY_LEN(pool_rows) },
		[SECTION_TENANT] = { tenant_rows, ARRAY_LEN(tenant_rows) },
		[SECTION_NETWORK] = { network_rows, ARRAY_LEN(network_rows) },
		[SECTION_CREDENTIAL] = { credential_rows, ARRAY_LEN(credential_rows) },
	};
	ret->count = 0;
	add_rows(ret, tables[section].rows, tables[section].count);
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		if (section == SECTION_POOL) {
			add_limit(ret, limit, "", offsetof(struct pool_settings, standard),
				  limit_table[limit].standard);
			add_limit(ret, limit, "_max", offsetof(struct pool_settings, ceiling),
				  limit_table[limit].ceiling);
		} else if (section == SECTION_TENANT) {
			add_limit(ret, limit, "_max", offsetof(struct tenant_settings, ceiling),
				  LIMIT_NONE);
		}
	}
	for (enum lease_time time = 0; time < LEASE_TIME_COUNT; time++) {
		if (section == SECTION_POOL)
			add_lease_time(ret, time, offsetof(struct pool_settings, lease_standard),
				       offsetof(struct pool_settings, lease_ceiling), true);
		else if (section == SECTION_TENANT)
			add_lease_time(ret, time, offsetof(struct tenant_settings, lease_standard),
				       offsetof(struct tenant_settings, lease_ceiling), false);
	}
}

const char *settings_runtime_name(enum runtime runtime)
{
	CHECK(runtime < RUNTIME_COUNT);
	return runtimes[runtime];
}
