/*
 * sandpool-supervisor, which `sandpool serve` becomes. It keeps the privileges that it was started
 * with. This file takes what the daemon needs of the host, or says why it cannot and stops.
 */
#include "base/io.h"
#include "base/log.h"
#include "base/paths.h"
#include "base/text.h"
#include "supervisor/load.h"
#include "supervisor/spawn.h"
#include "supervisor/supervisor.h"

#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum {
	EXIT_USAGE = 2
};

static bool parse_options(int argc, char **argv, struct load *load, int *ret_private_fd)
{
	static const struct option known[] = {
		{ "config", required_argument, NULL, 'c' },
		{ "socket", required_argument, NULL, 's' },
		{ "private", required_argument, NULL, 'p' },
		{ "check", no_argument, NULL, 'k' },
		{ 0 },
	};
	int rc = 0;
	for (int letter; rc == 0 && (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
		if (letter == 'c' || letter == 's')
			rc = *optarg ? text_format(letter == 'c' ? load->config : load->socket,
						   PATH_MAX, "%s", optarg)
				     : -EINVAL;
		else if (letter == 'p')
			*ret_private_fd = (int)strtol(optarg, NULL, 10);
		else if (letter == 'k')
			load->only_check = true;
		else
			rc = -EINVAL;
	}
	return rc == 0 && optind == argc;
}

static void prepare_process(void)
{
	/* A closed standard stream would be taken by the next file opened, and logged into. */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
			exit(EXIT_FAILURE);
	umask(022);
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGCHLD, SIG_DFL);

	/* poolmgr holds 16 descriptors for each sandbox. */
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		(void)setrlimit(RLIMIT_NOFILE, &files);
	}
	/* The kernel holds a whole pool to this. Raising it takes privilege, and may fail. */
	(void)setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });
}

static void block_signals(void)
{
	static const int handled[] = { SIGCHLD, SIGHUP, SIGINT, SIGTERM };
	sigset_t set;
	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_LEN(handled); i++)
		sigaddset(&set, handled[i]);
	sigprocmask(SIG_SETMASK, &set, NULL);
}

static void sweep(const struct cgroup_tree *parent)
{
	pid_t pid =
		spawn_helper(&(struct spawn){ .program = "sandpool-scrubber",
					      .argument = "--sweep",
					      .launch = { (const char *)parent, sizeof *parent } },
			     STDERR_FILENO);
	if (pid > 0)
		(void)waitpid(pid, NULL, 0);
}

static int take_cgroups(struct supervisor *supervisor, char **argv)
{
	const struct cgroup_tree *own = &supervisor->load.cgroups;
	if (!supervisor->load.settings.server.cgroups_required) {
		log_warning("cgroups = none: memory, pids and cpu are held by rlimits alone, and "
			    "cpus not at all");
		return 0;
	}
	int rc = -ENOENT;
	if (own->version != CGROUP_NONE) {
		sweep(own);
		rc = cgroups_create(own, &supervisor->cgroups);
	}
	if (rc == 0)
		return 0;

	if (own->version != CGROUP_V1)
		cgroups_ask_systemd(argv);
	log_error("cannot make a cgroup%s%s: %s. Limits need one: start sandpool %s, or set "
		  "`cgroups = none` "
		  "in [server] to accept rlimits in its place",
		  own->count ? " in " : "", own->paths[0],
		  rc == -ENOENT  ? "the memory, pids and cpu controllers are not all on offer"
		  : rc == -EBUSY ? "other processes share it"
				 : strerror(-rc),
		  own->version == CGROUP_V1 ? "as root, with the cgroup mounts writable"
					    : "in a delegated cgroup of its own (`systemd-run "
					      "--user --scope -p Delegate=yes sandpool serve`)");
	return rc;
}

static int open_trail(struct supervisor *supervisor)
{
	const char *path = supervisor->load.settings.server.audit;
	struct audit_file *trail = &supervisor->trail;
	*trail = (struct audit_file){ -1, -1, -1, .syncer_identity = &supervisor->manager };
	if (strcmp(path, "none") == 0)
		return 0;
	(void)audit_file_refresh(trail, path);
	if (trail->fd < 0)
		log_error("cannot open the audit trail %s: %s. Set `audit` to a file that can be "
			  "written",
			  path, strerror(-trail->fd));
	return trail->fd;
}

static int serve(struct supervisor *supervisor)
{
	if (uids_choose_manager(&supervisor->load, &supervisor->manager) < 0 ||
	    open_trail(supervisor) < 0 ||
	    listeners_open(&supervisor->load, supervisor->listeners) < 0)
		return EXIT_FAILURE;
	store_folder_open(&supervisor->store_folder, &supervisor->load);
	if (supervisor->private_fd >= 0)
		(void)io_write_all(supervisor->private_fd, "", 1);
	int code = supervisor_run(supervisor);
	store_folder_close(&supervisor->store_folder);
	listeners_close(&supervisor->load, supervisor->listeners);
	audit_file_close(&supervisor->trail);
	return code;
}

int main(int argc, char **argv)
{
	static struct supervisor supervisor;
	struct load *load = &supervisor.load;
	supervisor.private_fd = -1;
	if (!parse_options(argc, argv, load, &supervisor.private_fd)) {
		log_error("usage: sandpool serve [--config FILE] [--socket PATH] [--check]");
		return EXIT_USAGE;
	}
	prepare_process();
	block_signals();
	load->is_root = geteuid() == 0;
	load->is_private = supervisor.private_fd >= 0;
	if (load->is_private) {
		log_only_errors();
		(void)setsid(); /* Ctrl-C is for the client, which then cancels */
	}

	/* These come from our environment, which the loader does not get. */
	(void)paths_user_socket(load->user_socket);
	(void)paths_user_state(load->user_state);
	if (load_settings(load) < 0)
		return EXIT_FAILURE;
	if (load->only_check)
		return EXIT_SUCCESS;
	if (take_cgroups(&supervisor, argv) < 0)
		return EXIT_FAILURE;
	int code = serve(&supervisor);
	cgroups_destroy(&supervisor.cgroups);
	return code;
}
