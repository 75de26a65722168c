/* A virtual machine's PID 1, as root of the guest. It trusts the host. */
#include "zygote/vm/guest/limits.h"

#include "base/io.h"
#include "base/share.h"
#include "base/text.h"
#include "zygote/vm/packet.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#define CGROUPS_DIR "/cgroups"
#define SANDBOX_CGROUP_DIR CGROUPS_DIR "/sandbox"
#define TEMPLATE_CGROUP_DIR CGROUPS_DIR "/template"
#define LEAST_CACHE_BYTES (4 * MIB)
#define HUGE_PAGE_BYTES (2 * MIB)
#define PRELOAD_SCRATCH_BYTES (256 * MIB)

enum {
	MOST_REFAULTS = 2048, /* of pages */
	FREEZE_PAUSE_US = 1000
};

static int open_cgroup(struct guest_limits *ret)
{
	static const struct {
		const char *name;
		int access;
	} files[CGROUP_FILE_COUNT] = {
		[CGROUP_MEMORY_LIMIT] = { "memory.max", O_WRONLY },
		[CGROUP_PIDS_LIMIT] = { "pids.max", O_WRONLY },
		[CGROUP_MEMORY_EVENTS] = { "memory.events", O_RDONLY },
		[CGROUP_PIDS_EVENTS] = { "pids.events", O_RDONLY },
	};
	AUTO_CLOSE int folder = open(SANDBOX_CGROUP_DIR, O_PATH | O_CLOEXEC);
	ret->cgroup.version = CGROUP_V2;
	for (size_t i = 0; i < CGROUP_FILE_COUNT; i++) {
		const char *name = files[i].name;
		ret->cgroup.fds[i] = name ? openat(folder, name, files[i].access | O_CLOEXEC) : -1;
		if (name && ret->cgroup.fds[i] < 0)
			return -errno;
	}
	ret->join_fd = openat(folder, "cgroup.procs", O_WRONLY | O_CLOEXEC);
	ret->join_template_fd = open(TEMPLATE_CGROUP_DIR "/cgroup.procs", O_WRONLY | O_CLOEXEC);
	if (ret->join_fd < 0 || ret->join_template_fd < 0)
		return -errno;
	/* Those are the balloon: see keep_back. */
	int rc = io_write_setting(folder, "hugetlb.2MB.max", "0");
	return rc < 0 ? rc : io_write_setting(folder, "hugetlb.2MB.rsvd.max", "0");
}

int limits_open(struct guest_limits *ret)
{
	if (mkdir(CGROUPS_DIR, 0755) < 0 || mkdir(LIMITS_SCRATCH_DIR, 0755) < 0 ||
	    mount("cgroup", CGROUPS_DIR, "cgroup2", 0, NULL) < 0 ||
	    mkdir(SANDBOX_CGROUP_DIR, 0755) < 0 || mkdir(TEMPLATE_CGROUP_DIR, 0755) < 0)
		return -errno;
	int rc = io_write_setting(AT_FDCWD, CGROUPS_DIR "/cgroup.subtree_control",
				  "+memory +pids +hugetlb");
	if (rc == 0)
		rc = open_cgroup(ret);
	return rc < 0 ? rc
		      : scratch_mount(LIMITS_SCRATCH_DIR, PRELOAD_SCRATCH_BYTES, &ret->scratch);
}

/*
 * The host pays for each page that the guest has ever touched, freed or not. So all that is beyond
 * the limit is kept from the kernel's allocator, as huge pages that nobody may use.
 */
static int keep_back(const struct guest_limits *limits, uint64_t allowed_bytes)
{
	char pages[24];
	uint64_t bytes = left_of(limits->free_bytes, allowed_bytes + VM_GUEST_SLACK_BYTES);
	(void)text_format(pages, sizeof pages, "%" PRIu64, bytes / HUGE_PAGE_BYTES);
	return io_write_setting(AT_FDCWD, "/proc/sys/vm/nr_hugepages", pages);
}

int limits_set(struct guest_limits *limits, enum guest_limit_kind kind, uint64_t value)
{
	if (kind == GUEST_LIMIT_SCRATCH)
		return scratch_resize(limits->scratch.config_fd, value);
	struct cgroup_limits current = limits->current;
	if (kind == GUEST_LIMIT_PIDS)
		limits->current.pids = value;
	else
		limits->current.memory_bytes = value;
	int rc = cgroup_set_limits(&limits->cgroup, &current, &limits->current);
	return rc < 0 || kind == GUEST_LIMIT_PIDS ? rc : keep_back(limits, value);
}

/* The number after `key`, or 0. */
static uint64_t find_number(const char *text, const char *key)
{
	const char *found = strstr(text, key);
	return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

static uint64_t read_number(const char *path, const char *key)
{
	AUTO_BUF struct buf text = { 0 };
	return io_read_file(AT_FDCWD, path, MIB, &text) < 0 ? 0 : find_number(text.data, key);
}

/* Threads that `preload` has left must not run on until the copy has entropy of its own. */
static int move_in_frozen(const struct guest_limits *limits)
{
	int rc = io_write_setting(AT_FDCWD, SANDBOX_CGROUP_DIR "/cgroup.freeze", "1");
	for (uint64_t pid; rc == 0 && (pid = read_number(TEMPLATE_CGROUP_DIR "/cgroup.procs", ""));)
		if (dprintf(limits->join_fd, "%" PRIu64, pid) < 0 && errno != ESRCH)
			rc = -errno;
	while (rc == 0 && !read_number(SANDBOX_CGROUP_DIR "/cgroup.events", "frozen "))
		usleep(FREEZE_PAUSE_US);
	return rc;
}

int limits_thaw(void)
{
	return io_write_setting(AT_FDCWD, SANDBOX_CGROUP_DIR "/cgroup.freeze", "0");
}

/*
 * Linux kills nothing while it can still drop a page of a program, and read it again. From the host
 * that is slow enough to last for ever. A limit just below what cannot be dropped makes it choose.
 */
void limits_end_thrashing(struct guest_limits *limits)
{
	AUTO_BUF struct buf stat = { 0 };
	if (io_read_file(AT_FDCWD, SANDBOX_CGROUP_DIR "/memory.stat", MIB, &stat) < 0)
		return;
	uint64_t cache = find_number(stat.data, "\ninactive_file ") +
			 find_number(stat.data, "\nactive_file ");
	uint64_t refaults = find_number(stat.data, "\nworkingset_refault_file ");
	if (cache < LEAST_CACHE_BYTES && refaults - limits->calm_refaults < MOST_REFAULTS)
		return;
	limits->calm_refaults = refaults;
	uint64_t held = left_of(read_number(SANDBOX_CGROUP_DIR "/memory.current", ""), cache);
	if (held + LEAST_CACHE_BYTES < limits->current.memory_bytes || cache >= LEAST_CACHE_BYTES)
		return;
	struct cgroup_limits tight = limits->current;
	tight.memory_bytes = left_of(held, MIB / 4);
	(void)cgroup_set_limits(&limits->cgroup, &limits->current, &tight);
	(void)cgroup_set_limits(&limits->cgroup, &tight, &limits->current);
}

int limits_begin(struct guest_limits *limits, const struct limits *standard,
		 uint64_t *ret_used_bytes)
{
	const uint64_t values[] = {
		[GUEST_LIMIT_MEMORY] = standard->of[LIMIT_MEMORY],
		[GUEST_LIMIT_PIDS] = standard->of[LIMIT_PIDS] + VM_INIT_PIDS,
		[GUEST_LIMIT_SCRATCH] = standard->of[LIMIT_SCRATCH],
	};
	struct sysinfo machine;
	int rc = move_in_frozen(limits);
	if (rc < 0 || sysinfo(&machine) < 0)
		return rc < 0 ? rc : -errno;
	limits->free_bytes = machine.freeram * machine.mem_unit;
	*ret_used_bytes = machine.totalram * machine.mem_unit - limits->free_bytes;
	for (enum guest_limit_kind kind = 0; rc == 0 && kind < ARRAY_LEN(values); kind++)
		rc = limits_set(limits, kind, values[kind]);
	return rc;
}

unsigned limits_count(struct guest_limits *limits)
{
	uint64_t now[CGROUP_COUNTER_COUNT] = {
		[CGROUP_SCRATCH_LEAST_BYTES] = scratch_least_bytes(limits->scratch.mount_fd),
		[CGROUP_SCRATCH_IS_FULL] = scratch_is_full(limits->scratch.mount_fd),
	};
	(void)scratch_used_bytes(limits->scratch.mount_fd, &now[CGROUP_SCRATCH_BYTES]);
	(void)cgroup_read(&limits->cgroup, CGROUP_OOM_KILLS, &now[CGROUP_OOM_KILLS]);
	(void)cgroup_read(&limits->cgroup, CGROUP_FORKS_REFUSED, &now[CGROUP_FORKS_REFUSED]);
	unsigned changed = 0;
	for (size_t i = 0; i < CGROUP_COUNTER_COUNT; i++)
		changed |= (unsigned)(now[i] != limits->counts[i]) << i;
	memcpy(limits->counts, now, sizeof now);
	return changed;
}
