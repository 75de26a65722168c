/* The supervisor, and each child of its until the exec. */
#include "supervisor/spawn.h"

#include "base/io.h"
#include "base/log.h"
#include "base/paths.h"
#include "base/text.h"
#include "protocol/control.h"
#include "settings/launch.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum {
	MAX_FDS = 16,
	MAX_VARIABLES = 8
};

static int leave_root(const struct identity *identity, unsigned long wanted)
{
	uint32_t kept = prctl(PR_CAPBSET_READ, wanted) == 1 ? 1U << wanted : 0;
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { { kept, kept, kept } };
	for (unsigned long capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
		if (capability != wanted)
			(void)prctl(PR_CAPBSET_DROP, capability);
	if (prctl(PR_SET_KEEPCAPS, 1) < 0 || setgroups(0, NULL) < 0 ||
	    setresgid(identity->gid, identity->gid, identity->gid) < 0 ||
	    setresuid(identity->uid, identity->uid, identity->uid) < 0 ||
	    syscall(SYS_capset, &header, sets) < 0)
		return -errno;
	return kept ? or_errno(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, wanted, 0, 0)) : 0;
}

static int give_up_privilege(const struct spawn *spawn)
{
	unsigned long wanted = spawn->shares_uid ? CAP_SETGID : CAP_SYS_CHROOT;
	int rc = geteuid() == 0 ? leave_root(spawn->identity, wanted) : 0;
	return rc == 0 && (chdir("/") < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0) ? -errno
											 : rc;
}

static int map_self_as_root(uid_t uid, gid_t gid)
{
	char uids[32];
	char gids[32];
	(void)text_format(uids, sizeof uids, "0 %u 1", uid);
	(void)text_format(gids, sizeof gids, "0 %u 1", gid);
	int rc = io_write_setting(AT_FDCWD, "/proc/self/setgroups", "deny");
	if (rc == 0)
		rc = io_write_setting(AT_FDCWD, "/proc/self/uid_map", uids);
	return rc < 0 ? rc : io_write_setting(AT_FDCWD, "/proc/self/gid_map", gids);
}

static int reset_signals(void)
{
	sigset_t none;
	sigemptyset(&none);
	/* libc will not touch its own two signals, which its posix_spawn leaves ignored. */
	static const uint64_t default_action[4];
	for (int number = 1; number < NSIG; number++)
		(void)syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof(uint64_t));
	return setsid() < 0 ? -errno : or_errno(sigprocmask(SIG_SETMASK, &none, NULL));
}

static int bind_to_parent(int parent_pidfd)
{
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
		return -errno;
	return poll(&(struct pollfd){ .fd = parent_pidfd, .events = POLLIN }, 1, 0) == 0 ? 0
											 : -ESRCH;
}

static void pick_variables(char *ret[MAX_VARIABLES])
{
	static const char *const passed[] = { "PATH=", "ASAN_OPTIONS=", "UBSAN_OPTIONS=",
					      "LSAN_OPTIONS=" };
	size_t count = 0;
	for (char **entry = environ; *entry && count < MAX_VARIABLES - 1; entry++)
		for (size_t i = 0; i < ARRAY_LEN(passed); i++)
			if (strncmp(*entry, passed[i], strlen(passed[i])) == 0)
				ret[count++] = *entry;
	ret[count] = NULL;
}

static int become_helper(const struct spawn *spawn, const char *path, int control_fd,
			 int parent_pidfd)
{
	/* Opened first: the helper's uid may not be able to reach the folder that it is in. */
	int program = open(path, O_PATH | O_CLOEXEC);
	int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	int rc = program < 0 || nothing < 0 ? -errno : reset_signals();
	if (rc == 0 && spawn->identity)
		rc = give_up_privilege(spawn);
	if (rc == 0)
		rc = bind_to_parent(parent_pidfd); /* after the change of uid, which clears it */

	int from[MAX_FDS] = { nothing, nothing, STDERR_FILENO, control_fd };
	int to[MAX_FDS];
	size_t count = CONTROL_FD + 1;
	if (spawn->launch.size > 0)
		from[count++] = io_seal("launch", spawn->launch.data, spawn->launch.size);
	for (size_t i = 0; i < spawn->fd_count; i++)
		from[count++] = spawn->fds[i];
	from[count++] = program;
	for (size_t i = 0; i < count; i++)
		to[i] = (int)i;
	program = to[count - 1];
	if (rc == 0)
		rc = io_keep_only(from, to, count);
	if (rc < 0 || fcntl(program, F_SETFD, FD_CLOEXEC) < 0)
		return rc < 0 ? rc : -errno;

	char *variables[MAX_VARIABLES];
	pick_variables(variables);
	const char *argv[] = { spawn->program, spawn->argument, NULL };
	execve(path, (char **)argv, variables);
	fexecve(program, (char **)argv, variables);
	return -errno;
}

pid_t spawn_helper(const struct spawn *spawn, int control_fd)
{
	CHECK(LAUNCH_FD + 1 + spawn->fd_count < MAX_FDS);
	char path[PATH_MAX];
	int rc = paths_helper(spawn->program, path);
	if (rc < 0)
		return rc;
	AUTO_CLOSE int self = or_errno(syscall(SYS_pidfd_open, getpid(), 0));
	if (self < 0)
		return self;

	uid_t uid = geteuid();
	gid_t gid = getegid();
	unsigned long namespaces =
		spawn->own_pid_namespace ? CLONE_NEWPID | (uid != 0 ? CLONE_NEWUSER : 0) : 0;
	pid_t pid = or_errno(
		namespaces ? syscall(SYS_clone, namespaces | SIGCHLD, NULL, NULL, NULL, NULL)
			   : fork());
	if (pid != 0)
		return pid;

	rc = namespaces & CLONE_NEWUSER ? map_self_as_root(uid, gid) : 0;
	if (rc == 0)
		rc = become_helper(spawn, path, control_fd, self);
	log_error("cannot start %s: %s (`sandpool doctor` checks this host)", path, strerror(-rc));
	_exit(EXIT_FAILURE);
}

int spawn_with_socket(const struct spawn *spawn, pid_t *ret_pid)
{
	int pair[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return -errno;
	AUTO_CLOSE int ours = pair[0];
	AUTO_CLOSE int theirs = pair[1];
	pid_t pid = spawn_helper(spawn, theirs);
	if (pid < 0)
		return pid;
	*ret_pid = pid;
	return fd_move(&ours);
}
