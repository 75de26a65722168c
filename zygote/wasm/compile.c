/*
 * A wasm pool's zygote, and the sandbox in which it has a module checked, turned into C and
 * compiled. That has the process tier's confinement, and gives back only bytes.
 */
#include "zygote/wasm/compile.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/jail.h"
#include "base/text.h"
#include "zygote/confine.h"
#include "zygote/guest_plan.h"
#include "zygote/report.h"
#include "zygote/sandbox_cgroup.h"
#include "zygote/wasm/glue.h"
#include "zygote/wasm/handover.h"
#include "zygote/wasm/module.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define LEAST_MEMORY_BYTES (2 * GIB)
/* Such as any of Go's, which -O2 would take many minutes over. */
#define LARGE_MODULE_BYTES (1536 * KIB)
#define MAX_FILE_BYTES GIB
#define MAX_LOG_BYTES (16 * KIB)

enum {
	MAX_PROCESSES = 16,
	SERIAL = 0, /* of its cgroup: no sandbox has it */
	NATIVE_FD = 3,
	NOT_EXECUTED = 127
};

/* How the sandbox exits. Its standard error says more. */
enum outcome {
	OUTCOME_COMPILED,
	OUTCOME_UNCONFINED,
	OUTCOME_REFUSED,
	OUTCOME_INVALID,
	OUTCOME_UNCOMPILED,
	OUTCOME_KILLED
};

static const char *const c_flags[] = {
	"-O2", "-w", "-pipe", "-fno-diagnostics-show-caret", "-fmax-errors=1",
	/* WebAssembly's arithmetic is exact, and endless recursion must meet the stack's end. */
	"-ffp-contract=off", "-frounding-math", "-fsignaling-nans", "-fno-math-errno",
	"-fno-optimize-sibling-calls", "-fstack-clash-protection",
	/* For the runner's loader: one entry point, and only the symbols that it knows. */
	"-fPIC", "-shared", "-nostdlib", "-s", "-fvisibility=hidden", "-fno-stack-protector",
	"-U_FORTIFY_SOURCE", "-fno-asynchronous-unwind-tables", "-ffunction-sections",
	"-fdata-sections", "-Wl,--gc-sections,-e,wasm_entry,-z,norelro", "-o", "native", "glue.c",
	"-lgcc"
};

struct compilation {
	const struct zygote_pool *pool;
	const struct guest_plan *plan; /* for its filters */
	uint64_t memory_bytes;
	int log_fd, native_fd;
};

/* Rounding and counting bits are then one instruction each. */
static const char *processor_flag(void)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt"))
		return "-msse4.2";
#endif
	return "-O2";
}

static void describe_program(struct buf *out, const char *path)
{
	struct stat info = { 0 };
	(void)stat(path, &info);
	buf_printf(out, "%s %jd %jd\n", path, (intmax_t)info.st_size, (intmax_t)info.st_mtime);
}

void compile_describe(const struct zygote_pool *pool, struct buf *out)
{
	buf_printf(out, "sandpool " SANDPOOL_VERSION " %s\n", processor_flag());
	describe_program(out, pool->launch.pool.interpreter);
	describe_program(out, COMPILE_C_COMPILER);
	for (size_t i = 0; i < ARRAY_LEN(c_flags); i++)
		buf_printf(out, "%s\n", c_flags[i]);
	glue_write(out, pool->launch.pool.runtime);
}

static int enter_cgroup(void *state)
{
	const struct compilation *compilation = state;
	static struct zygote_pool roomy;
	roomy = *compilation->pool;
	uint64_t *limits = roomy.launch.pool.standard.of;
	limits[LIMIT_MEMORY] = compilation->memory_bytes;
	limits[LIMIT_PIDS] = MAX_PROCESSES;
	limits[LIMIT_CPUS] = 2000; /* the compiler and the assembler */
	struct sandbox_cgroup cgroup;
	return sandbox_cgroup_enter(&roomy, SERIAL, &(struct sandbox_info){ 0 }, &cgroup);
}

/* Its memory is within the daemon's budget and not reserved there, so it goes before any job. */
static int volunteer_for_oom(void *unused)
{
	(void)unused;
	return io_write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
}

static int close_descriptors(void *state)
{
	const struct compilation *compilation = state;
	int from[] = { STDIN_FILENO, compilation->log_fd, compilation->log_fd,
		       compilation->native_fd };
	static const int to[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, NATIVE_FD };
	int rc = io_keep_only(from, to, ARRAY_LEN(to));
	return rc < 0 ? rc : or_errno(fcntl(NATIVE_FD, F_SETFD, FD_CLOEXEC));
}

static int mount_folders(void *state)
{
	const struct compilation *compilation = state;
	char options[64];
	(void)text_format(options, sizeof options, "mode=777,nr_inodes=64,size=%" PRIu64,
			  compilation->memory_bytes / 2);
	const unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
	if (mount("proc", "/proc", "proc", flags | MS_RDONLY, "subset=pid") < 0 ||
	    mount("scratch", SANDBOX_WORK_DIR, "tmpfs", flags, options) < 0)
		return -errno;
	return or_errno(chdir(SANDBOX_WORK_DIR));
}

/* The first slot's uid, which no worker has yet. The bounding set is empty already. */
static int take_uid(void *state)
{
	int rc = confine_become(pool_sandbox_id(((const struct compilation *)state)->pool, 0));
	return rc < 0 ? rc : jail_drop_capabilities();
}

static int load_filters(void *state)
{
	return guest_plan_load_filters(((const struct compilation *)state)->plan);
}

static const struct confine_step steps[] = {
	{ "OOM score", volunteer_for_oom },
	{ "cgroup", enter_cgroup },
	{ "descriptors", close_descriptors }, /* the pool's socket, cgroups and cache among them */
	{ "mounts", mount_folders },
	{ "bounding set", confine_drop_bounding_set },
	{ "uid", take_uid },
	{ "rlimits", confine_limit_resources },
	{ "seccomp", load_filters },
};

static _Noreturn void end(enum outcome outcome, const char *why)
{
	(void)io_write_all(STDERR_FILENO, why, strlen(why));
	_exit((int)outcome);
}

static void write_file(const char *name, struct span content)
{
	AUTO_CLOSE int fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0 || io_write_all(fd, content.data, content.size) < 0)
		end(OUTCOME_UNCOMPILED, "cannot write the compiler's input");
}

/* Ends the sandbox with `failure` unless the program succeeds. */
static void run(const struct compilation *compilation, const char **argv, enum outcome failure)
{
	static const char *const variables[] = { "PATH=/usr/bin:/bin", "TMPDIR=" SANDBOX_WORK_DIR,
						 "LC_ALL=C", NULL };
	pid_t child = fork();
	if (child == 0) {
		/* These hold without cgroups too, for each process. */
		const struct rlimit memory = { compilation->memory_bytes,
					       compilation->memory_bytes };
		(void)setrlimit(RLIMIT_AS, &memory);
		(void)setrlimit(RLIMIT_FSIZE, &(struct rlimit){ MAX_FILE_BYTES, MAX_FILE_BYTES });
		if (!compilation->pool->launch.rootless)
			(void)setrlimit(RLIMIT_NPROC,
					&(struct rlimit){ MAX_PROCESSES, MAX_PROCESSES });
		execve(argv[0], (char **)argv, (char **)variables);
		(void)dprintf(STDERR_FILENO, "%s: %s", argv[0], strerror(errno));
		_exit(NOT_EXECUTED);
	}
	int status = 0;
	if (child < 0 || waitpid(child, &status, 0) < 0)
		end(OUTCOME_UNCOMPILED, strerror(errno));
	if (WIFEXITED(status) && WEXITSTATUS(status) == NOT_EXECUTED)
		end(OUTCOME_UNCOMPILED, "");
	if (status != 0)
		end(WIFSIGNALED(status) ? OUTCOME_KILLED : failure, "");
}

/* wasm2c validates too, but cannot be told to refuse SIMD, on which it crashes. */
static void run_engine(const struct compilation *compilation)
{
	const char *engine = compilation->pool->launch.pool.interpreter;
	char validator[PATH_MAX];
	(void)text_format(validator, sizeof validator, "%.*s/wasm-validate",
			  (int)(strrchr(engine, '/') - engine), engine);
	run(compilation, (const char *[]){ validator, "--disable-simd", "module", NULL },
	    OUTCOME_INVALID);
	run(compilation,
	    (const char *[]){ engine, "--module-name=m", "--output=module.c", "module", NULL },
	    OUTCOME_INVALID);
}

static void run_c_compiler(const struct compilation *compilation, const struct module *module)
{
	const char *engine = compilation->pool->launch.pool.interpreter;
	int folder = (int)(strrchr(engine, '/') - engine);
	char headers[PATH_MAX], sources[PATH_MAX];
	(void)text_format(headers, sizeof headers, "-I%.*s/../include", folder, engine);
	(void)text_format(sources, sizeof sources, "-I%.*s/../share/wabt/wasm2c", folder, engine);
	const char *argv[6 + ARRAY_LEN(c_flags) + 2] = {
		COMPILE_C_COMPILER,
		processor_flag(),
		headers,
		sources,
		module->has_imports ? "-DHAS_IMPORTS=1" : "-DHAS_IMPORTS=0",
		module->has_start_section ? "-DHAS_START_SECTION=1" : "-DHAS_START_SECTION=0",
	};
	memcpy(argv + 6, c_flags, sizeof c_flags);
	if (module->bytes.size > LARGE_MODULE_BYTES)
		argv[6 + ARRAY_LEN(c_flags)] = "-O1";
	run(compilation, argv, OUTCOME_UNCOMPILED);
}

static _Noreturn void be_sandbox(struct compilation *compilation, struct span bytes)
{
	const struct pool_settings *settings = &compilation->pool->launch.pool;
	char why[256];
	if (dup2(compilation->log_fd, STDERR_FILENO) < 0 ||
	    CONFINE_TAKE_STEPS(steps, compilation, why) < 0)
		end(OUTCOME_UNCONFINED, why);

	struct module module = { 0 };
	if (module_prepare(bytes, settings->runtime, settings->ceiling.of[LIMIT_MEMORY], &module) <
	    0)
		end(OUTCOME_REFUSED, module.problem);
	struct buf text = { 0 };
	glue_write(&text, settings->runtime);
	write_file("glue.c", buf_span(&text));
	write_file("module", buf_span(&module.bytes));
	run_engine(compilation);
	run_c_compiler(compilation, &module);

	text.size = 0;
	int rc = io_read_file(AT_FDCWD, "native", WASM_MAX_NATIVE_BYTES, &text);
	if (rc == 0)
		rc = io_write_all(NATIVE_FD, text.data, text.size);
	end(rc < 0 ? OUTCOME_UNCOMPILED : OUTCOME_COMPILED, rc < 0 ? strerror(-rc) : "");
}

/* The line of the log that says most: the first error, or else the first. */
static void read_cause(int log_fd, struct buf *out)
{
	char log[MAX_LOG_BYTES] = "";
	(void)!pread(log_fd, log, sizeof log - 1, 0);
	const char *error = strstr(log, "error: ");
	const char *line = error ? error + strlen("error: ") : log + strspn(log, "\n");
	text_append_printable(out, (struct span){ line, min_u64(strcspn(line, "\n"), 600) }, false);
	buf_append(out, "", 1);
}

static _Noreturn void report_failure(const struct compilation *compilation, int wait_status)
{
	const char *path = compilation->pool->launch.pool.module;
	AUTO_BUF struct buf text = { 0 };
	read_cause(compilation->log_fd, &text);
	const char *cause = text.failed ? "" : text.data;
	enum outcome outcome = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : OUTCOME_KILLED;
	if (outcome == OUTCOME_UNCONFINED)
		report_broken(
			"cannot confine the compiler: %s (`sandpool doctor` checks this host)",
			cause);
	if (outcome == OUTCOME_REFUSED)
		report_broken("the module %s %s", path, cause);
	if (outcome == OUTCOME_INVALID)
		report_broken("the module %s is refused: %s. It is invalid, or uses SIMD, "
			      "threads, exceptions or tail calls, which it must be built without",
			      path, cause);
	if (outcome == OUTCOME_KILLED || strstr(cause, "memory") || strstr(cause, "Killed"))
		report_broken("compiling the module %s crashed, or took more than %" PRIu64
			      " MiB: make it smaller, or raise memory_max (%s)",
			      path, compilation->memory_bytes / MIB, cause);
	report_broken("cannot compile the module %s: %s%s", path, cause,
		      strstr(cause, "No such file") ? ". Install wabt, gcc and libc6-dev" : "");
}

static bool ends_by(pid_t child, uint64_t deadline_ns)
{
	AUTO_CLOSE int pidfd = require(or_errno(syscall(SYS_pidfd_open, child, 0)), "open a pidfd");
	struct pollfd watched[] = { { .fd = pidfd, .events = POLLIN }, { .fd = CONTROL_FD } };
	for (uint64_t now_ns; !watched[0].revents && (now_ns = clock_now_ns()) < deadline_ns;) {
		(void)poll(watched, ARRAY_LEN(watched),
			   (int)min_u64((deadline_ns - now_ns) / NS_PER_MS + 1, INT_MAX));
		/* poolmgr has no use for this zygote, whose successor may be waiting for the cache.
		 */
		if (watched[1].revents)
			_exit(EXIT_SUCCESS);
	}
	return watched[0].revents;
}

static void remove_cgroup(const struct cgroup_roots *roots)
{
	char folder[32];
	(void)text_format(folder, sizeof folder, CGROUP_SANDBOX_FORMAT, (unsigned long long)SERIAL);
	/* What is left goes with the zygote's. */
	for (size_t i = 0; i < roots->count; i++)
		(void)unlinkat(roots->fds[i], folder, AT_REMOVEDIR);
}

void compile_module(const struct zygote_pool *pool, struct span module, uint64_t deadline_ns,
		    struct buf *out)
{
	const struct pool_settings *settings = &pool->launch.pool;
	AUTO_CLOSE int log_fd = require(or_errno(memfd_create("log", MFD_CLOEXEC)), "make a file");
	AUTO_CLOSE int native_fd =
		require(or_errno(memfd_create("native", MFD_CLOEXEC)), "make a file");
	static struct guest_plan plan;
	guest_plan_make(settings, &plan);
	struct compilation compilation = {
		pool, &plan, max_u64(settings->ceiling.of[LIMIT_MEMORY], LEAST_MEMORY_BYTES),
		log_fd, native_fd
	};
	pid_t child =
		require(confine_clone(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWNET),
			"make a sandbox for the compiler");
	if (child == 0)
		be_sandbox(&compilation, module);
	if (!ends_by(child, deadline_ns))
		report_broken("the module %s was not compiled within start_timeout: raise it",
			      settings->module);
	int status;
	require(or_errno(waitpid(child, &status, 0)), "wait for the compiler");
	remove_cgroup(&pool->cgroups);
	if (status != 0)
		report_failure(&compilation, status);
	require(lseek(native_fd, 0, SEEK_SET) < 0
			? -errno
			: io_read_to_end(native_fd, WASM_MAX_NATIVE_BYTES, out),
		"read the compiled module");
}
