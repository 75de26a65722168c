/* The supervisor, with the privileges that it was started with. Makes and removes its cgroups. */
#include "supervisor/cgroups.h"

#include "base/io.h"
#include "base/paths.h"
#include "base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>

#define IN_SCOPE_VARIABLE "SANDPOOL_IN_SCOPE"
enum {
	MAX_ARGUMENTS = 32,
	CREATE_TRIES = 3
};

static int write_setting(const char *folder, const char *name, const char *text)
{
	AUTO_CLOSE int dir = open(folder, O_PATH | O_CLOEXEC);
	return dir < 0 ? -errno : io_write_setting(dir, name, text);
}

/* -EAGAIN if another daemon's sweep took the folder for a dead one's before it was locked. */
static int make_locked(const char *path, int *ret_fd)
{
	/*
	 * Whoever could open it could take the lock. But all may pass: older kernels mount a cgroup
	 * only for those who may search every folder above it.
	 */
	if (mkdir(path, 0711) < 0)
		return -errno;
	*ret_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return *ret_fd < 0 || flock(*ret_fd, LOCK_EX | LOCK_NB) < 0 || access(path, F_OK) < 0
		       ? -EAGAIN
		       : 0;
}

/* A child has a controller's files only if its parent hands that controller down. */
static bool has_controllers(const char *folder)
{
	AUTO_CLOSE int dir = open(folder, O_PATH | O_CLOEXEC);
	return faccessat(dir, "memory.max", F_OK, 0) == 0 &&
	       faccessat(dir, "pids.max", F_OK, 0) == 0 && faccessat(dir, "cpu.max", F_OK, 0) == 0;
}

/* v2 hands controllers down only from a cgroup that has no process of its own. */
static int divide_v2(struct instance *instance)
{
	const char *parent = instance->parent.paths[0];
	struct cgroup_tree leaf;
	int rc = cgroup_tree_child(&instance->tree, CGROUP_SELF_LEAF, &leaf);
	if (rc == 0)
		rc = or_errno(mkdir(leaf.paths[0], 0755));
	if (rc == 0)
		rc = write_setting(leaf.paths[0], "cgroup.procs", "0");
	if (rc == 0 && !has_controllers(instance->tree.paths[0])) {
		rc = write_setting(parent, "cgroup.subtree_control", CGROUP_V2_CONTROLLERS);
		instance->enabled_parent = rc == 0;
	}
	return rc < 0 ? rc
		      : write_setting(instance->tree.paths[0], "cgroup.subtree_control",
				      CGROUP_V2_CONTROLLERS);
}

static int create_once(const struct cgroup_tree *parent, struct instance *instance)
{
	uint64_t id;
	char name[32];
	*instance = (struct instance){ .parent = *parent, .lock_fds = { -1, -1, -1, -1 } };
	if (getrandom(&id, sizeof id, 0) < 0)
		return -errno;
	(void)text_format(name, sizeof name, CGROUP_INSTANCE_PREFIX "%016" PRIx64, id);

	int rc = cgroup_tree_child(parent, name, &instance->tree);
	for (size_t i = 0; rc == 0 && i < parent->count; i++)
		rc = make_locked(instance->tree.paths[i], &instance->lock_fds[i]);
	if (rc == 0 && parent->version == CGROUP_V2)
		rc = divide_v2(instance);
	if (rc < 0)
		cgroups_destroy(instance);
	return rc;
}

int cgroups_create(const struct cgroup_tree *parent, struct instance *ret)
{
	int rc = -EAGAIN;
	for (int tries = 0; rc == -EAGAIN && tries < CREATE_TRIES; tries++)
		rc = create_once(parent, ret);
	return rc;
}

void cgroups_destroy(struct instance *instance)
{
	if (instance->tree.version == CGROUP_V2) {
		const char *parent = instance->parent.paths[0];
		if (write_setting(parent, "cgroup.procs", "0") == -EBUSY &&
		    instance->enabled_parent) {
			(void)write_setting(instance->tree.paths[0], "cgroup.subtree_control",
					    "-memory -pids -cpu");
			(void)write_setting(parent, "cgroup.subtree_control", "-memory -pids -cpu");
			(void)write_setting(parent, "cgroup.procs", "0");
		}
	}
	(void)cgroup_tree_remove(&instance->tree);
	for (size_t i = 0; i < instance->tree.count; i++)
		fd_close(&instance->lock_fds[i]);
	instance->tree = (struct cgroup_tree){ 0 };
}

int cgroups_add_zygote(const struct instance *instance, uint64_t id, struct cgroup_tree *ret)
{
	char name[32];
	(void)text_format(name, sizeof name, CGROUP_ZYGOTE_FORMAT, (unsigned long long)id);
	int rc = cgroup_tree_child(&instance->tree, name, ret);
	for (size_t i = 0; rc == 0 && i < ret->count; i++)
		rc = or_errno(mkdir(ret->paths[i], 0755));
	return rc;
}

static bool has_systemd(void)
{
	char path[PATH_MAX];
	const char *runtime = getenv("XDG_RUNTIME_DIR");
	if (geteuid() == 0)
		return access("/run/systemd/system", F_OK) == 0;
	return runtime && text_format(path, sizeof path, "%s/systemd/private", runtime) == 0 &&
	       access(path, F_OK) == 0;
}

void cgroups_ask_systemd(char **argv)
{
	char self[PATH_MAX];
	if (getenv(IN_SCOPE_VARIABLE) || !has_systemd() ||
	    paths_helper("sandpool-supervisor", self) < 0 || setenv(IN_SCOPE_VARIABLE, "1", 1) < 0)
		return;

	const char *command[MAX_ARGUMENTS] = {
		"systemd-run", geteuid() == 0 ? "--system" : "--user",
		"--scope",     "--quiet",
		"--collect",   "--property=Delegate=yes",
		"--",          self,
	};
	size_t count = 0;
	while (command[count])
		count++;
	for (char **argument = argv + 1; *argument && count < MAX_ARGUMENTS - 1; argument++)
		command[count++] = *argument;
	execvp(command[0], (char **)command);
}
