/* A zygote. The variables that every sandbox starts with. */
#include "zygote/environment.h"

#include "base/text.h"
#include "protocol/proxy.h"
#include "zygote/layout.h"

#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
#define USER_PROGRAMS SANDBOX_HOMES_DIR "%s/.local/bin" /* where pip and npm install them */
#define OWN_PYTHON_PATH SANDBOX_GUEST_DIR "/python"

/* An image's ENV may replace these, and none of those that follow. */
static const char *const defaults[][2] = {
	{ "SHELL", "/bin/bash" },
	{ "LANG", "C.UTF-8" },
	{ "MPLBACKEND", "Agg" },
};

/* The pool's user goes between the two texts. An image's ENV may replace only the first. */
static const char *const personal[][3] = {
	{ "NPM_CONFIG_PREFIX", SANDBOX_HOMES_DIR, "/.local" },
	{ "HOME", SANDBOX_HOMES_DIR, "" },
	{ "USER", "", "" },
	{ "LOGNAME", "", "" },
};

static const char *const fixed[][2] = {
	{ "PYTHONPATH", OWN_PYTHON_PATH },
	/* Python's own buffer would be lost in a kill, and fall behind a child's output. */
	{ "PYTHONUNBUFFERED", "1" },
	/* A template must have one thread when it forks, and these start theirs on import. */
	{ "OPENBLAS_NUM_THREADS", "1" },
	{ "MKL_NUM_THREADS", "1" },
	{ "NUMEXPR_NUM_THREADS", "1" },
	{ "JE_ARROW_MALLOC_CONF", "background_thread:false" },
	/* With no network too, so that a tool is told why, and at once. */
	{ "http_proxy", PROXY_URL },
	{ "https_proxy", PROXY_URL },
	{ "no_proxy", PROXY_BYPASS },
	{ "HTTP_PROXY", PROXY_URL },
	{ "HTTPS_PROXY", PROXY_URL },
	{ "NO_PROXY", PROXY_BYPASS },
	{ "PIP_RETRIES", "2" }, /* its usual 5 take 8 s over a refusal */
};

/* Libraries that would otherwise start a thread for each of the host's cores. */
static const char *const sized[] = {
	"OMP_NUM_THREADS", "RAYON_NUM_THREADS",  "POLARS_MAX_THREADS",
	"GOMAXPROCS",      "LOKY_MAX_CPU_COUNT", "PYTHON_CPU_COUNT",
};

unsigned environment_cpu_count(const struct zygote_launch *launch)
{
	/* Two at least, because so much code starts `cpu_count() - 1` workers. */
	uint64_t allowed = (launch->pool.standard.of[LIMIT_CPUS] + 999) / 1000;
	return (unsigned)max_u64(min_u64(allowed, launch->cores), 2);
}

static bool lists_folder(const char *path, struct span folder)
{
	for (; *path; path += strcspn(path, ":"), path += *path == ':')
		if (span_equal(folder, (struct span){ path, strcspn(path, ":") }))
			return true;
	return false;
}

/* The interpreter's folder goes first, so that `python3` in a child is the pool's own. */
static void add_path(struct buf *out, const struct pool_settings *pool, const char *image_path)
{
	const char *interpreter = pool->interpreter;
	const char *slash = strrchr(interpreter, '/');
	struct span folder = { interpreter, slash ? (size_t)(slash - interpreter) : 0 };
	if (folder.size > 0 && !lists_folder(image_path ? image_path : "/usr/bin:/bin", folder))
		buf_printf(out, "%.*s:", (int)folder.size, folder.data);
	if (image_path)
		buf_printf(out, "%s%s" USER_PROGRAMS, image_path, image_path[0] ? ":" : "",
			   pool->user);
	else
		buf_printf(out, USER_PROGRAMS ":" SYSTEM_PATH, pool->user);
	buf_printf(out, ":" SANDBOX_GUEST_DIR "/bin");
}

static bool is_the_pools(const struct pool_settings *pool, const char *name)
{
	for (size_t i = 1; i < ARRAY_LEN(personal); i++)
		if (strcmp(name, personal[i][0]) == 0)
			return true;
	for (size_t i = 0; i < ARRAY_LEN(fixed); i++)
		if (strcmp(name, fixed[i][0]) == 0)
			return true;
	for (size_t i = 0; i < ARRAY_LEN(sized); i++)
		if (strcmp(name, sized[i]) == 0)
			return true;
	return !pool->debugging && strcmp(name, "LSAN_OPTIONS") == 0;
}

void environment_add_from_image(struct buf *list, const struct pool_settings *pool,
				const char *name, const char *value)
{
	if (strcmp(name, "PATH") == 0) {
		buf_printf(list, "PATH=");
		add_path(list, pool, value);
	} else if (strcmp(name, "PYTHONPATH") == 0 && value[0]) {
		buf_printf(list, "PYTHONPATH=" OWN_PYTHON_PATH ":%s", value);
	} else if (!is_the_pools(pool, name)) {
		buf_printf(list, "%s=%s", name, value);
	} else {
		return;
	}
	buf_append(list, "", 1);
}

int environment_install(const struct zygote_launch *launch)
{
	char count[16];
	(void)text_format(count, sizeof count, "%u", environment_cpu_count(launch));
	if (clearenv() != 0)
		return -ENOMEM;
	for (size_t i = 0; i < ARRAY_LEN(defaults); i++)
		if (setenv(defaults[i][0], defaults[i][1], 1) < 0)
			return -errno;
	for (size_t i = 0; i < ARRAY_LEN(personal); i++) {
		char value[2 * SETTINGS_NAME_BYTES];
		(void)text_format(value, sizeof value, "%s%s%s", personal[i][1], launch->pool.user,
				  personal[i][2]);
		if (setenv(personal[i][0], value, 1) < 0)
			return -errno;
	}
	for (size_t i = 0; i < ARRAY_LEN(fixed); i++)
		if (setenv(fixed[i][0], fixed[i][1], 1) < 0)
			return -errno;
	for (size_t i = 0; i < ARRAY_LEN(sized); i++)
		if (setenv(sized[i], count, 1) < 0)
			return -errno;
	/* The search for leaks traces its own program, and ends it with status 1 if it may not. */
	if (!launch->pool.debugging && setenv("LSAN_OPTIONS", "detect_leaks=0", 1) < 0)
		return -errno;
	AUTO_BUF struct buf path = { 0 };
	add_path(&path, &launch->pool, NULL);
	return path.failed ? -ENOMEM : or_errno(setenv("PATH", path.data, 1));
}
