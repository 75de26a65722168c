/*
 * Stands in for the supervisor, the zygotes, the scrubber and the sandboxes, on real sockets. A
 * job's code is one word, which says what its sandbox does:
 *
 *   quick      prints its code, and exits with 0
 *   slow       runs until fake_host_finish, or until it is interrupted
 *   stubborn   runs until fake_host_finish
 *   flood      is stubborn, and prints `flood_bytes`
 *   bulky      ends with a value of `value_bytes`, beside `junk_bytes` that no reply will hold
 *   exit       takes its interpreter with it
 *   crash      takes the whole sandbox with it
 *   garbage    writes nonsense to its channel
 */
#pragma once

#include "base/inbox.h"
#include "protocol/channel.h"
#include "protocol/control.h"

#include <sys/queue.h>

/* What a sandbox does once it has been sent its snapshot. */
enum fake_loads {
	LOADS_WORK,
	LOADS_HANG,
	LOADS_STALE,
	LOADS_CRASH,
	LOADS_CALL, /* makes a host call */
	LOADS_EXIT, /* its interpreter does */
	LOADS_COUNT
};

struct fake_zygote {
	LIST_ENTRY(fake_zygote) next;
	int fd;
	uint64_t id;
	uint64_t failed_serial; /* of its last sandbox that failed, or 0 */
};

struct fake_sandbox {
	TAILQ_ENTRY(fake_sandbox) next;
	uint64_t zygote, serial;
	int channels[2], pipes[2]; /* the agent's first; -1 once it has died */
	struct inbox in[2];
	struct buf out[2];
	unsigned jobs;
	uint64_t last_stream; /* that it was offered. But for saves and loads, the test answers */
	uint64_t load_stream; /* or 0 */
	bool has_image;
	int cpu_fd; /* its cgroup's counter, or -1 */
	size_t unprinted_bytes;
	char code[16]; /* of the job that runs, or empty */
};

struct fake_host {
	int supervisor, scrubber;
	LIST_HEAD(, fake_zygote) zygotes;
	TAILQ_HEAD(, fake_sandbox) sandboxes; /* the oldest first */
	uint64_t zygote_count, job_count, interrupt_count, load_count;

	/* For the test to set. */
	bool zygotes_fail, zygotes_hang, sandboxes_fail, agents_hang, scrubber_hangs;
	bool sandboxes_are_deaf;  /* they leave what is sent to them in the socket */
	bool zygotes_are_deaf;    /* but to what the scrubber passes on */
	bool failures_linger;     /* until fake_host_reap_failed */
	bool failures_are_silent; /* only the zygote tells of them */
	bool has_cgroups;
	enum fake_loads loads;
	unsigned load_cpu_ms;
	size_t flood_bytes, value_bytes, junk_bytes;
	size_t file_bytes; /* of every file that is asked for */
};

/* Gives poolmgr's ends of the two sockets. */
void fake_host_init(struct fake_host *host, int *ret_supervisor, int *ret_scrubber);
void fake_host_free(struct fake_host *host);
/* Answers what has come. Returns whether there was anything. */
bool fake_host_turn(struct fake_host *host);

/* The oldest sandbox whose job runs, after `skip` others; or NULL. */
struct fake_sandbox *fake_host_running(struct fake_host *host, uint64_t skip);
/* Its agent says that, whatever it has been asked. */
void fake_host_say(struct fake_sandbox *sandbox, enum frame_type type);
void fake_host_finish(struct fake_sandbox *sandbox);
/* Sets its counter, if it has a cgroup. */
void fake_host_use_cpu(struct fake_sandbox *sandbox, unsigned total_ms);
/* Each zygote reaps the init of its last sandbox that failed. */
void fake_host_reap_failed(struct fake_host *host);
void fake_host_kill_zygotes(struct fake_host *host);
