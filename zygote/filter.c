/* A zygote, as it starts. Compiles the seccomp policy. */
#include "zygote/filter.h"

#include "base/io.h"
#include "base/text.h"
#include "zygote/filter_calls.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/ptrace.h>
#include <sys/resource.h>

#define MAX_PROGRAM_BYTES (32 * KIB)
#define EQUALS(index, value) SCMP_CMP64(index, SCMP_CMP_EQ, (scmp_datum_t)(value), 0)
#define HAS_BITS(index, mask, value) \
	SCMP_CMP64(index, SCMP_CMP_MASKED_EQ, (mask), (scmp_datum_t)(value))
/* The kernel ignores the upper half of an int argument, so a refusal has to as well. */
#define INT_EQUALS(index, value) HAS_BITS(index, UINT32_MAX, value)
#define RULE(policy, action, call, ...) \
	add_rule(policy, action, SCMP_SYS(call), (const struct scmp_arg_cmp[]){ __VA_ARGS__ }, \
		 ARRAY_LEN(((const struct scmp_arg_cmp[]){ __VA_ARGS__ })))

enum {
	INIT_PID = 1,
	SOCKET_TYPE_MASK = 0xf,
	BPFILTER_FIRST_OPTION = 64,
	BINARY_TREE = 2
};

/* Keeps the first error, so that a policy reads as a plain list of rules. */
struct policy {
	scmp_filter_ctx context;
	const struct pool_settings *pool;
	int error;
};

static void note(struct policy *policy, int rc)
{
	if (policy->error == 0)
		policy->error = rc;
}

static void add_rule(struct policy *policy, uint32_t action, int call,
		     const struct scmp_arg_cmp *tests, size_t count)
{
	note(policy, seccomp_rule_add_array(policy->context, action, call, (unsigned)count, tests));
}

/* A refusal that names an unknown call is an error: left out, it would allow the call. */
static void add_calls(struct policy *policy, uint32_t action, const char *names, bool must_exist)
{
	while (*names) {
		char name[32];
		size_t length = strcspn(names, " ");
		(void)text_format(name, sizeof name, "%.*s", (int)length, names);
		names += length + strspn(names + length, " ");

		int call = seccomp_syscall_resolve_name(name);
		if (call >= 0)
			add_rule(policy, action, call, NULL, 0);
		else if (must_exist)
			note(policy, -ENOSYS);
	}
}

static void allow_sockets(struct policy *policy)
{
	static const int inet_kinds[][2] = {
		{ SOCK_STREAM, 0 },
		{ SOCK_STREAM, IPPROTO_TCP },
		{ SOCK_DGRAM, 0 },
		{ SOCK_DGRAM, IPPROTO_UDP },
	};
	for (int family = 0; family < AF_MAX; family++) {
		if (family == AF_UNIX) {
			RULE(policy, SCMP_ACT_ALLOW, socket, EQUALS(0, family));
			RULE(policy, SCMP_ACT_ALLOW, socketpair, EQUALS(0, family));
		} else if (family == AF_NETLINK) {
			/* How libc lists interfaces. With no capability it can only read. */
			RULE(policy, SCMP_ACT_ALLOW, socket, EQUALS(0, family),
			     EQUALS(2, NETLINK_ROUTE));
		} else if (family == AF_INET || family == AF_INET6) {
			for (size_t i = 0; i < ARRAY_LEN(inet_kinds); i++)
				RULE(policy, SCMP_ACT_ALLOW, socket, EQUALS(0, family),
				     HAS_BITS(1, SOCKET_TYPE_MASK, inet_kinds[i][0]),
				     EQUALS(2, inet_kinds[i][1]));
		} else {
			RULE(policy, SCMP_ACT_ERRNO(EAFNOSUPPORT), socket, EQUALS(0, family));
		}
	}
}

static void write_allowlist(struct policy *policy)
{
	note(policy, seccomp_attr_set(policy->context, SCMP_FLTATR_CTL_OPTIMIZE, BINARY_TREE));
	add_calls(policy, SCMP_ACT_ALLOW, filter_allowed_calls, false);
	add_calls(policy, SCMP_ACT_ALLOW, filter_builder_calls, true);
	add_calls(policy, SCMP_ACT_ERRNO(EPERM), filter_refused_calls, false);
	add_calls(policy, SCMP_ACT_ERRNO(0), filter_ignored_calls, false);
	add_calls(policy, SCMP_ACT_ALLOW, "splice sendfile", true); /* see write_arguments */
	allow_sockets(policy);
	RULE(policy, SCMP_ACT_ALLOW, personality, EQUALS(0, PER_LINUX));
	RULE(policy, SCMP_ACT_ALLOW, personality, EQUALS(0, UINT32_MAX)); /* only asks */

	bool debugging = policy->pool->debugging;
	add_calls(policy, debugging ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(EPERM), filter_tracing_calls,
		  true);
	if (debugging)
		RULE(policy, SCMP_ACT_ALLOW, personality, EQUALS(0, ADDR_NO_RANDOMIZE));
}

/*
 * Linux holds a pipe's lock while these wait for a socket or a terminal, and poolmgr's read of an
 * output pipe would wait for that lock. An offset proves that the other end is a file: the kernel
 * refuses one for anything else. EINVAL is what makes libraries fall back to read and write.
 */
static void refuse_splicing_streams(struct policy *policy)
{
	RULE(policy, SCMP_ACT_ERRNO(EINVAL), sendfile, EQUALS(2, 0));
	RULE(policy, SCMP_ACT_ERRNO(EINVAL), splice, EQUALS(1, 0), EQUALS(3, 0));
}

/* They rearrange a file's blocks, in corners of ext4 that few programs use. */
static void refuse_moving_extents(struct policy *policy)
{
	/* EXT4_IOC_MIGRATE and EXT4_IOC_MOVE_EXT, which older headers lack. Flags can migrate too.
	 */
	static const unsigned long ioctls[] = { _IO('f', 9), _IOWR('f', 15, uint64_t[5]),
						_IOW('f', 2, long) /* FS_IOC_SETFLAGS */ };
	for (size_t i = 0; i < ARRAY_LEN(ioctls); i++)
		RULE(policy, SCMP_ACT_ERRNO(EOPNOTSUPP), ioctl, INT_EQUALS(1, ioctls[i]));
}

/* These load a kernel module before they ask for a capability. */
static void refuse_loading_modules(struct policy *policy)
{
	/* bpfilter, before Linux 6.8. It takes two options to set, and four to get at any level. */
	RULE(policy, SCMP_ACT_ERRNO(ENOPROTOOPT), setsockopt, INT_EQUALS(1, IPPROTO_IP),
	     HAS_BITS(2, UINT32_MAX & ~1U, BPFILTER_FIRST_OPTION));
	RULE(policy, SCMP_ACT_ERRNO(ENOPROTOOPT), getsockopt,
	     SCMP_CMP64(1, SCMP_CMP_NE, SOL_SOCKET, 0),
	     HAS_BITS(2, UINT32_MAX & ~3U, BPFILTER_FIRST_OPTION));

	/* The bridge's and VLAN's, on any socket. */
	static const unsigned long ioctls[] = {
		SIOCGIFBR,   SIOCSIFBR,   SIOCBRADDBR, SIOCBRDELBR,
		SIOCBRADDIF, SIOCBRDELIF, SIOCGIFVLAN, SIOCSIFVLAN
	};
	for (size_t i = 0; i < ARRAY_LEN(ioctls); i++)
		RULE(policy, SCMP_ACT_ERRNO(EPERM), ioctl, INT_EQUALS(1, ioctls[i]));
}

static void write_arguments(struct policy *policy)
{
	/* gVisor's kernel does the waiting itself, and only ever writes to the host's pipes. */
	if (policy->pool->isolation != ISOLATION_GVISOR)
		refuse_splicing_streams(policy);
	if (policy->pool->standard.scratch_on == SCRATCH_ON_DISK)
		refuse_moving_extents(policy);
	refuse_loading_modules(policy);

	/* Typing into a terminal, and loading line disciplines. */
	static const unsigned long ioctls[] = { TIOCSTI, TIOCLINUX, TIOCSETD };
	for (size_t i = 0; i < ARRAY_LEN(ioctls); i++)
		RULE(policy, SCMP_ACT_ERRNO(EPERM), ioctl, INT_EQUALS(1, ioctls[i]));

	/*
	 * Only a core limit of exactly 1 keeps a crash from starting the host's core-dump helper,
	 * so it must not be lowered. Programs that turn core dumps off are told that they have.
	 */
	RULE(policy, SCMP_ACT_ERRNO(0), setrlimit, INT_EQUALS(0, RLIMIT_CORE));
	RULE(policy, SCMP_ACT_ERRNO(0), prlimit64, INT_EQUALS(1, RLIMIT_CORE),
	     SCMP_CMP64(2, SCMP_CMP_NE, 0, 0));

	/* Whoever closes a lingering socket last waits: poolmgr, if it was sent up the channel. */
	RULE(policy, SCMP_ACT_ERRNO(0), setsockopt, INT_EQUALS(1, SOL_SOCKET),
	     INT_EQUALS(2, SO_LINGER));
	/* Kernel TLS and its kin: a large surface, reached from an ordinary TCP socket. */
	RULE(policy, SCMP_ACT_ERRNO(ENOENT), setsockopt, INT_EQUALS(1, IPPROTO_TCP),
	     INT_EQUALS(2, TCP_ULP));

	/* On the shared root, these would name the files that the host and other sandboxes read. */
	static const unsigned long reads[] = { IN_ACCESS, IN_OPEN, IN_CLOSE_NOWRITE };
	for (size_t i = 0; i < ARRAY_LEN(reads); i++)
		RULE(policy, SCMP_ACT_ERRNO(EPERM), inotify_add_watch,
		     HAS_BITS(2, reads[i], reads[i]));
	RULE(policy, SCMP_ACT_ERRNO(EINVAL), fcntl, INT_EQUALS(1, F_NOTIFY));

	/* Init is not dumpable, which is enough on Linux. gVisor does not look at that. */
	if (policy->pool->debugging) {
		RULE(policy, SCMP_ACT_ERRNO(EPERM), ptrace, INT_EQUALS(0, PTRACE_ATTACH),
		     INT_EQUALS(1, INIT_PID));
		RULE(policy, SCMP_ACT_ERRNO(EPERM), ptrace, INT_EQUALS(0, PTRACE_SEIZE),
		     INT_EQUALS(1, INIT_PID));
		RULE(policy, SCMP_ACT_ERRNO(EPERM), process_vm_readv, INT_EQUALS(0, INIT_PID));
		RULE(policy, SCMP_ACT_ERRNO(EPERM), process_vm_writev, INT_EQUALS(0, INIT_PID));
	}
}

static void write_lock(struct policy *policy)
{
	static const unsigned long namespaces[] = {
		CLONE_NEWUSER, CLONE_NEWNS,  CLONE_NEWPID,    CLONE_NEWNET,
		CLONE_NEWIPC,  CLONE_NEWUTS, CLONE_NEWCGROUP,
	};
	add_calls(policy, SCMP_ACT_ERRNO(EPERM), filter_builder_calls, true);
	for (size_t i = 0; i < ARRAY_LEN(namespaces); i++)
		RULE(policy, SCMP_ACT_ERRNO(EPERM), clone,
		     HAS_BITS(0, namespaces[i], namespaces[i]));
}

static int export_program(scmp_filter_ctx context, struct buf *out)
{
	AUTO_CLOSE int fd = memfd_create("filter", MFD_CLOEXEC);
	if (fd < 0)
		return -errno;
	int rc = seccomp_export_bpf(context, fd);
	if (rc < 0)
		return rc;
	return lseek(fd, 0, SEEK_SET) < 0 ? -errno : io_read_to_end(fd, MAX_PROGRAM_BYTES, out);
}

int filter_compile(enum filter filter, const struct pool_settings *pool, struct buf *out)
{
	static void (*const writers[])(struct policy *) = {
		[FILTER_ALLOWLIST] = write_allowlist,
		[FILTER_ARGUMENTS] = write_arguments,
		[FILTER_LOCK] = write_lock,
	};
	/* ENOSYS also covers clone3, whose flags a filter cannot see: libc falls back to clone. */
	struct policy policy = {
		.context = seccomp_init(filter == FILTER_ALLOWLIST ? SCMP_ACT_ERRNO(ENOSYS)
								   : SCMP_ACT_ALLOW),
		.pool = pool,
	};
	if (!policy.context)
		return -ENOMEM;

	note(&policy,
	     seccomp_attr_set(policy.context, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS));
	writers[filter](&policy);
	if (policy.error == 0)
		policy.error = export_program(policy.context, out);
	seccomp_release(policy.context);
	return policy.error;
}
