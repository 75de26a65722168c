/*
 * Pure. What sandpool's own processes say to each other: one struct for each SOCK_SEQPACKET
 * datagram, with descriptors beside it. poolmgr sends only numbers, never a path or a command.
 */
#pragma once

#include "base/cgroup.h"

#include <stddef.h>

/* Each helper is executed with its socket to the supervisor, or to poolmgr for a zygote, here. */
enum {
	CONTROL_FD = 3,
	/* poolmgr has two more, for life: once it is confined, closing SCRUBBER_FD does nothing. */
	SCRUBBER_FD,     /* to each scrubber in turn */
	REDIS_DIALER_FD, /* CONTROL_REDIS arrives here */
};

enum control_type {
	/* Supervisor to poolmgr. At the start it sends one of each that applies, SETTINGS last. */
	CONTROL_LISTENER = 1, /* value: an enum listener; fd: a listening, non-blocking socket */
	CONTROL_AUDIT,        /* fd: the trail, O_RDWR | O_APPEND; or no fd, and text says why */
	CONTROL_SCRUBBER,     /* a new scrubber knows no order yet; value: an enum cgroup_version */
	CONTROL_SETTINGS,     /* fd: a sealed struct settings; comes again after each good SIGHUP */
	/* For WANT_ZYGOTE. serial: echoed; zygote: its id; fd: its socket, or text says why not. */
	CONTROL_ZYGOTE,
	CONTROL_DRAIN, /* take no new work, finish, exit 0; value 1: do not wait for jobs */

	/* poolmgr to the supervisor. */
	CONTROL_WANT_ZYGOTE, /* serial: any tag; slot: the pool's index; value: the generation */
	CONTROL_SYNC_AUDIT,  /* flush the trail; send AUDIT if its path is now another file */
	CONTROL_SERVING,     /* every pool that is not lazy has had a warm sandbox, or has failed */
	CONTROL_WANT_REDIS, /* serial: any tag; connect to the Unix socket that the settings name */
	CONTROL_STOPPING,   /* it has drained: remove the socket, and then shut it down */

	/* The Redis dialer to poolmgr. */
	CONTROL_REDIS, /* serial: echoed; fd: the connection, or text says why not */

	/* poolmgr to a zygote, which exits, with all its sandboxes, when the socket closes. */
	/* serial: new; slot: a free one, which picks the uid; value: MAKE_ flags, and their fds */
	CONTROL_MAKE,
	CONTROL_RETIRE, /* no MAKE will follow: let the template go */

	/* A zygote, or a sandbox that is being built, to poolmgr. */
	/* Ready for MAKE. value: the MAKE_WITH_ flags that it takes; text: the runtime's version.
	 */
	CONTROL_UP,
	CONTROL_BROKEN,  /* it can make no more, and text says why; its sandboxes live on */
	CONTROL_SANDBOX, /* serial; sandbox; fds: those in sandbox.present */
	CONTROL_FAILED,  /* serial; text: the step and the cause */
	CONTROL_DIED,    /* serial: its init was reaped. Sent for every sandbox, wanted or not */

	/* The supervisor to poolmgr, each time that it starts the proxy. fd: the socket to it. */
	CONTROL_PROXY,
	/* The proxy's own SETTINGS come with two descriptors: settings, and struct proxy_secrets.
	 */

	/* poolmgr to the proxy. `serial` names a connection, in these and in the proxy's. */
	CONTROL_PROXY_OPEN,  /* the proxy answers with SOCKET; closing that ends the connection */
	CONTROL_PROXY_ALLOW, /* for HOST or ADDRESS; text: the name of a credential, or none */
	CONTROL_PROXY_DENY,  /* for ADDRESS */

	/* The proxy to poolmgr, which trusts none of it. */
	CONTROL_PROXY_SOCKET,    /* fd: carries the client's bytes; or none, for want of room */
	CONTROL_PROXY_HOST,      /* text: HOST:PORT. It comes once */
	CONTROL_PROXY_ADDRESS,   /* text: the next to try; value: 1 if it is this host's own */
	CONTROL_PROXY_CONNECTED, /* to the last ADDRESS */
	/* value: an enum proxy_outcome; text: why; slot: an enum proxy_answer. */
	CONTROL_PROXY_OUTCOME,

	/*
	 * poolmgr to the scrubber, and the answer. It also takes a MAKE or a RETIRE with a zygote's
	 * socket as the first fd, and passes it on with the others or answers FAILED.
	 */
	/* zygote, serial; value: its SANDBOX_ flags; fds: the first few of enum destroy_fd, or none
	 */
	CONTROL_DESTROY,
	CONTROL_GONE, /* zygote, serial: nothing is left, and the slot may be used again */

	/*
	 * The supervisor to poolmgr, each time that it starts the store. fd: the socket to it (see
	 * store.h); value: 1 if its folder is temporary; text: why it has no folder on a disk.
	 */
	CONTROL_STORE,

	/* A zygote to poolmgr. text: a file that has changed since its template read it. */
	CONTROL_OUTDATED,
	CONTROL_TYPE_END
};

enum destroy_fd {
	DESTROY_PIDFD,
	DESTROY_SCRATCH,
	DESTROY_STDOUT_BUFFER,
	DESTROY_FD_COUNT
};

enum listener {
	LISTENER_CLIENTS,
	LISTENER_METRICS,
	LISTENER_FLEET
};

enum {
	MAKE_HURRY = 1, /* a request is waiting: skip the rehearsal */
	MAKE_NEXT = 8,  /* it is among the next to be taken, and so worth more memory */
	/* Each of these comes with a descriptor, in this order, which the zygote does not read. */
	MAKE_WITH_IMAGE = 2, /* a Python image, for init to restore: the template forks no worker */
	MAKE_WITH_TREE = 4,  /* a folder, to be the lower layer of scratch */
};

/* The descriptors that poolmgr holds for a sandbox. Those that are present come in this order. */
enum sandbox_fd {
	SANDBOX_PIDFD,   /* SIGKILL through it ends every process in the sandbox */
	SANDBOX_AGENT,   /* a stream socket to its init: see channel.h */
	SANDBOX_RUNTIME, /* a stream socket to its interpreter; absent if none waits */
	SANDBOX_STDOUT,  /* the read ends of pipes */
	SANDBOX_STDERR,
	SANDBOX_SCRATCH,        /* for scratch_is_full; if absent, ask with FRAME_FINISH */
	SANDBOX_SCRATCH_CONFIG, /* for scratch_resize; if absent, SANDBOX_INNER_LIMITS is set */
	SANDBOX_STDOUT_BUFFER,  /* a memfd of one struct stdout_buffer; absent if none is used */
	SANDBOX_CGROUP, /* the first of CGROUP_FILE_COUNT, in the order of enum cgroup_file */
	SANDBOX_FD_COUNT = SANDBOX_CGROUP + CGROUP_FILE_COUNT
};

enum {
	SANDBOX_DIRECT = 1,        /* FRAME_JOB with code goes to the runtime, not to the agent */
	SANDBOX_INNER_LIMITS = 2,  /* FRAME_LIMITS must be answered before the first job */
	SANDBOX_RUNS_CELLS = 4,    /* the runtime can run JOB_CELL */
	SANDBOX_DIRECT_LIMITS = 8, /* or FRAME_LIMITS may lead the runtime's only job, unanswered */
	SANDBOX_ON_DISK = 16,      /* its scratch is: see scratch_resize_disk */
	SANDBOX_HAS_IMAGE = 32,    /* no runtime says that it is ready until OPEN_LOAD starts one */
	SANDBOX_HAS_TREE = 64, /* its scratch shows the tree; if not, the files must be copied */
	SANDBOX_EMULATED = 1 << 15, /* a virtual machine that is no security boundary */
	/*
	 * Its agent is its only process, and runs its only job. FRAME_LIMITS comes first,
	 * unanswered. It has no cgroup: in the place of CGROUP_MEMORY_PEAK is its /proc/PID/status.
	 */
	SANDBOX_ONE_PROCESS = 1024,
};

/*
 * A message of this one byte, on CGROUP_GUEST_LIMITS, has a virtual machine's relay drop what is on
 * its way to a runtime that has ended.
 */
enum {
	RELAY_DROP_JOBS = 1
};

/* All that poolmgr knows of a tier. */
struct sandbox_info {
	uint32_t present; /* a bit for each enum sandbox_fd */
	uint32_t flags;
	uint32_t cgroup_version;
	uint32_t host_uid;
	/* Added to a request's limits for what is ours: init, or a tier's own kernel. */
	uint64_t extra_memory_bytes;
	uint64_t extra_pids;
	/* In the cgroup now, extras included. Scratch has the pool's default size. */
	struct cgroup_limits limits;
};

struct control {
	uint32_t type;
	uint32_t slot;
	uint64_t zygote;
	uint64_t serial;
	uint64_t value;
	struct sandbox_info sandbox;
	char text[1024]; /* sent up to its NUL; escape it before showing it */
};

/* How many bytes of `message` to send. */
size_t control_size(const struct control *message);
/* Checks `size` received bytes and ends their text. Returns -EBADMSG. */
int control_check(struct control *message, size_t size);
