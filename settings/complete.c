/* Pure. Completes and checks each section of a settings file as a whole. */
#include "settings/complete.h"

#include "base/text.h"
#include "protocol/suggest.h"
#include "settings/default_pools.h"
#include "settings/redis_url.h"

#include <inttypes.h>
#include <strings.h>

#define WASM_START_TIMEOUT_MS 600000 /* its module is compiled */
#define DISK_SCRATCH_BYTES (10 * GIB)

/* Keeps *low <= *high: whichever of the two the file left to its default gives way. */
static void order_pair(struct parser *parser, const struct block *block, const char *low_key,
		       uint64_t *low, const char *high_key, uint64_t *high)
{
	unsigned low_line = parser_line_of(parser, block, low_key);
	unsigned high_line = parser_line_of(parser, block, high_key);
	if (*low <= *high)
		return;
	if (!high_line)
		*high = *low;
	else if (!low_line)
		*low = *high;
	else
		parser_fail(parser, low_line,
			    "%s is above %s on line %u: lower the one or raise the other", low_key,
			    high_key, high_line);
}

static void order_lease_times(struct parser *parser, const struct block *block,
			      struct lease_times *standard, struct lease_times *ceiling)
{
	for (enum lease_time time = 0; time < LEASE_TIME_COUNT; time++)
		order_pair(parser, block, lease_time_table[time].name, &standard->of[time],
			   lease_time_table[time].ceiling_name, &ceiling->of[time]);
}

static enum runtime implied_runtime(const struct pool_settings *pool)
{
	if (pool->command[0])
		return RUNTIME_COMMAND;
	if (strcmp(pool->name, "shell") == 0 || strcmp(pool->name, "bash") == 0)
		return RUNTIME_SHELL;
	return strcmp(pool->name, "node") == 0 ? RUNTIME_NODE : RUNTIME_PYTHON;
}

/* Such a section describes a pool of its own, which only shares the default one's name. */
static bool names_other_runtime(const struct parser *parser, const struct block *block,
				const struct default_pool *usual)
{
	const struct pool_settings *pool = block->base;
	if (usual->preload[0])
		return pool->runtime != RUNTIME_PYTHON || pool->command[0];
	if (parser_line_of(parser, block, "runtime"))
		return pool->runtime != RUNTIME_SHELL;
	return pool->command[0] || pool->preload[0] || parser_line_of(parser, block, "start") ||
	       (pool->interpreter[0] && !strstr(pool->interpreter, "bash"));
}

static void add_workspace_keys(struct parser *parser, const struct block *block,
			       const struct default_pool *usual)
{
	const struct setting_list *list = &parser->lists[SECTION_POOL];
	struct pool_settings *pool = block->base;
	for (size_t i = 0; usual->keys[i][0]; i++) {
		AUTO_BUF struct buf why = { 0 };
		char value[SETTING_KEY_BYTES];
		if (parser_line_of(parser, block, usual->keys[i][0]))
			continue;
		text_format(value, sizeof(value), "%s", usual->keys[i][1]);
		int rc = settings_store(&list->rows[parser_find_row(list, usual->keys[i][0])],
					value, pool, &why);
		CHECK(rc == 0);
	}
	uint64_t memory = pool->standard.of[LIMIT_MEMORY];
	if (!parser_line_of(parser, block, "memory"))
		memory = min_u64(memory, pool->ceiling.of[LIMIT_MEMORY]);
	if (!parser_line_of(parser, block, "scratch"))
		pool->standard.of[LIMIT_SCRATCH] = default_pools_scratch_for(memory);
}

/* Makes the pool, or fills in what the file's section of that name leaves out. */
static void add_default_pool(struct parser *parser, const struct default_pool *usual, unsigned line)
{
	uint64_t count = parser->settings->pool_count;
	const struct block *block = parser_open_block(parser, SECTION_POOL, usual->name);
	if (usual->is_optional && (!block || names_other_runtime(parser, block, usual)))
		return;
	if (!block) {
		parser_fail(parser, line,
			    "default_pools: with them there are too many pools: the most is %d",
			    SETTINGS_MAX_POOLS);
		return;
	}
	struct pool_settings *pool = block->base;
	pool->is_implied = parser->settings->pool_count > count;
	if (usual->keys)
		add_workspace_keys(parser, block, usual);
	if (!parser_line_of(parser, block, "warm"))
		pool->warm = usual->warm;
	if (!parser_line_of(parser, block, "lazy"))
		pool->lazy = usual->lazy;
	if (!parser_line_of(parser, block, "preload") && pool->runtime == RUNTIME_PYTHON &&
	    !pool->command[0])
		text_format(pool->preload, sizeof(pool->preload), "%s", usual->preload);
}

/* `line` is that of the key `default_pools`, or 0. */
static void settle_default_pools(struct parser *parser, unsigned line)
{
	struct settings *settings = parser->settings;
	if (!line) {
		settings->default_pools = settings->pool_count == 0;
		settings->defaults_displaced = !settings->default_pools;
	}
	for (size_t i = 0; settings->default_pools && i < DEFAULT_POOL_COUNT; i++)
		add_default_pool(parser, &default_pools[i], line);
}

/* Each sandbox takes its scratch_max from the disk, even while it waits. */
static void size_disks(struct parser *parser, const struct block *block)
{
	struct pool_settings *pool = block->base;
	uint64_t *standard = &pool->standard.of[LIMIT_SCRATCH];
	uint64_t *ceiling = &pool->ceiling.of[LIMIT_SCRATCH];
	if (!parser_line_of(parser, block, "scratch"))
		*standard = parser_line_of(parser, block, "scratch_max") ? *ceiling
									 : DISK_SCRATCH_BYTES;
	if (!parser_line_of(parser, block, "scratch_max"))
		*ceiling = *standard;
	if (!parser_line_of(parser, block, "warm"))
		pool->warm = 1;
}

static void check_vm_keys(struct parser *parser, const struct block *block)
{
	static const char *const keys[] = { "accelerator", "kernel" };
	const struct pool_settings *pool = block->base;
	for (size_t i = 0; pool->isolation != ISOLATION_VM && i < ARRAY_LEN(keys); i++)
		if (parser_line_of(parser, block, keys[i]))
			parser_fail(parser, parser_line_of(parser, block, keys[i]),
				    "%s needs \"isolation = vm\"", keys[i]);
	if (pool->isolation != ISOLATION_VM)
		return;
	if (pool->standard.scratch_on == SCRATCH_ON_DISK)
		parser_fail(
			parser, parser_line_of(parser, block, "scratch_on"),
			"a virtual machine has no disk: take out scratch_on, and raise scratch and "
			"memory");
	if (pool->start == START_EXEC)
		parser_fail(parser, parser_line_of(parser, block, "start"),
			    "each virtual machine is restored from its pool's template: take out "
			    "start");
}

static void complete_wasm_pool(struct parser *parser, const struct block *block)
{
	static const char *const of_other_tiers[] = { "interpreter", "command", "preload",
						      "root",        "mount",   "allow_hosts" };
	struct pool_settings *pool = block->base;
	if (!parser_line_of(parser, block, "runtime"))
		pool->runtime = RUNTIME_WASI;
	if (!parser_line_of(parser, block, "preload"))
		pool->preload[0] = '\0'; /* a standard pool's */
	if (!parser_line_of(parser, block, "start_timeout"))
		pool->start_timeout_ms = WASM_START_TIMEOUT_MS;
	if (pool->runtime < RUNTIME_WASI)
		parser_fail(parser, parser_line_of(parser, block, "runtime"),
			    "with isolation = wasm, runtime is wasi or quickjs");
	if (!pool->module[0])
		parser_fail(parser, parser_line_of(parser, block, "isolation"),
			    "isolation = wasm needs a line such as \"module = /srv/program.wasm\"");
	for (size_t i = 0; i < ARRAY_LEN(of_other_tiers); i++)
		if (parser_line_of(parser, block, of_other_tiers[i]))
			parser_fail(
				parser, parser_line_of(parser, block, of_other_tiers[i]),
				"%s: with isolation = wasm, a job has only the module and its own "
				"files",
				of_other_tiers[i]);
	if (pool->standard.scratch_on == SCRATCH_ON_DISK)
		parser_fail(parser, parser_line_of(parser, block, "scratch_on"),
			    "scratch_on: with isolation = wasm, files are in memory");
}

static void complete_pool(struct parser *parser, const struct block *block)
{
	struct pool_settings *pool = block->base;
	if (pool->isolation == ISOLATION_WASM)
		complete_wasm_pool(parser, block);
	else if (pool->module[0] || pool->runtime >= RUNTIME_WASI)
		parser_fail(parser,
			    parser_line_of(parser, block, pool->module[0] ? "module" : "runtime"),
			    "a WebAssembly module needs \"isolation = wasm\"");
	if (!parser_line_of(parser, block, "runtime") && pool->runtime == RUNTIME_PYTHON)
		pool->runtime = implied_runtime(pool);
	if (pool->runtime == RUNTIME_COMMAND && !pool->command[0])
		parser_fail(parser, parser_line_of(parser, block, "runtime"),
			    "runtime = command needs a line such as \"command = ruby {file}\"");
	if (pool->runtime != RUNTIME_COMMAND && pool->command[0])
		parser_fail(parser, parser_line_of(parser, block, "command"),
			    "command needs \"runtime = command\"");
	if (pool->runtime != RUNTIME_PYTHON && pool->preload[0])
		parser_fail(parser, parser_line_of(parser, block, "preload"),
			    "preload needs \"runtime = python\"");
	if (!settings_is_user(pool->user))
		parser_fail(
			parser, parser_line_of(parser, block, "user"),
			"user: give an ordinary user's name, in letters, digits, '-' and '_'. Code "
			"never runs as root");

	check_vm_keys(parser, block);

	parser->settings->has_network |= pool->allow_hosts[0] != '\0';
	if (pool->standard.scratch_on == SCRATCH_ON_DISK)
		size_disks(parser, block);
	order_pair(parser, block, "warm", &pool->warm, "max", &pool->max);
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		char ceiling_key[SETTING_KEY_BYTES];
		text_format(ceiling_key, sizeof(ceiling_key), "%s_max", limit_table[limit].name);
		order_pair(parser, block, limit_table[limit].name, &pool->standard.of[limit],
			   ceiling_key, &pool->ceiling.of[limit]);
	}
	order_lease_times(parser, block, &pool->lease_standard, &pool->lease_ceiling);
}

static void complete_tenant(struct parser *parser, const struct block *block)
{
	struct tenant_settings *tenant = block->base;
	if (!parser_line_of(parser, block, "audit_content"))
		tenant->audit_content = parser->settings->server.audit_content;
	order_lease_times(parser, block, &tenant->lease_standard, &tenant->lease_ceiling);
}

static void check_tenant_uids(struct parser *parser, const struct block *block)
{
	const struct tenant_settings *tenant = block->base;
	for (const struct tenant_settings *other = parser->settings->tenants; other < tenant;
	     other++)
		for (size_t i = 0; i < tenant->uid_count; i++)
			for (size_t j = 0; j < other->uid_count; j++)
				if (tenant->uids[i] == other->uids[j])
					parser_fail(parser, parser_line_of(parser, block, "uids"),
						    "uid %" PRIu32
						    " is already in [tenant.%s]: a caller "
						    "has one tenant",
						    tenant->uids[i], other->name);
}

/* `names` is the block's list of pools or of tenants. */
static void check_names(struct parser *parser, const struct block *block, enum section of,
			const char *names)
{
	const char *key = of == SECTION_POOL ? "pools" : "tenants";
	for (const char *name = names; *name; name += strspn(name, ",")) {
		struct suggestion nearest = { .typed = { name, strcspn(name, ",") } };
		bool known = false;
		for (size_t i = 0; i < parser->block_count; i++) {
			if (parser->blocks[i].section != of)
				continue;
			known |= span_is(nearest.typed, parser->blocks[i].name);
			suggest_offer(&nearest, parser->blocks[i].name);
		}
		if (!known)
			parser_fail(parser, parser_line_of(parser, block, key),
				    "%s: there is no %s \"%.*s\"; the nearest is \"%s\"", key,
				    settings_section_names[of], (int)nearest.typed.size, name,
				    nearest.word ? nearest.word : "");
		name += nearest.typed.size;
	}
}

static void check_credential(struct parser *parser, const struct block *block)
{
	const struct credential_settings *credential = block->base;
	if (!credential->origin.host[0] || !credential->secret_file[0])
		parser_fail(parser, block->line,
			    "[credential.%s] needs both url, such as https://github.com, and "
			    "secret_file",
			    block->name);
	if (credential->user[0] && strcasecmp(credential->header, "Authorization") != 0)
		parser_fail(parser, parser_line_of(parser, block, "user"),
			    "user is for the header Authorization: remove user or header");
	if (strchr(credential->user, ':'))
		parser_fail(parser, parser_line_of(parser, block, "user"),
			    "user: write only the name, and put the password in secret_file");
	check_names(parser, block, SECTION_POOL, credential->pools);
	check_names(parser, block, SECTION_TENANT, credential->tenants);
}

/* Whoever names a CA expects the password to be safe. */
static void check_fleet(struct parser *parser, const struct block *block)
{
	const struct fleet_settings *fleet = &parser->settings->fleet;
	if (fleet->redis_ca_file[0] && !redis_url_is_tls(fleet->redis))
		parser_fail(parser, parser_line_of(parser, block, "redis_ca_file"),
			    "redis_ca_file needs TLS: start the URL in `redis` with rediss://");
}

void settings_complete(struct parser *parser)
{
	const struct block *server = parser_open_block(parser, SECTION_SERVER, "");
	settle_default_pools(parser, parser_line_of(parser, server, "default_pools"));

	for (size_t i = 0; i < parser->block_count && !parser->failed; i++) {
		const struct block *block = &parser->blocks[i];
		if (block->section == SECTION_POOL) {
			complete_pool(parser, block);
		} else if (block->section == SECTION_FLEET) {
			check_fleet(parser, block);
		} else if (block->section == SECTION_TENANT) {
			check_tenant_uids(parser, block);
			/* In a fleet, a pool may be on another host. */
			if (!parser->settings->fleet.enabled)
				check_names(parser, block, SECTION_POOL,
					    ((struct tenant_settings *)block->base)->pools);
			complete_tenant(parser, block);
		} else if (block->section == SECTION_CREDENTIAL) {
			check_credential(parser, block);
		}
	}
}
