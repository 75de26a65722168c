/*
 * Pure. What a virtual machine's two relays say to each other, on its serial ports: the host's,
 * which is the parent of its monitor, and the guest's, which is its PID 1. Packets have the form of
 * channel.h's frames, and "#" marks a number. Once a request has come, all that goes up is hostile.
 */
#pragma once

#include "base/util.h"

/* In the initramfs, which the zygote completes with these. */
#define VM_INIT_PATH "/init"
#define VM_PLAN_PATH "/plan"               /* a struct guest_plan */
#define VM_ENVIRONMENT_PATH "/environment" /* each NAME=VALUE, and a NUL */
/* And `sandpool kernel` starts with this: modules, in the order of their names. */
#define VM_MODULES_DIR "/modules"

/* The root has a port of its own. A pipe's reader can be kept waiting by a writer that waits for
 * it. */
enum vm_port {
	PORT_CHANNEL,
	PORT_ROOT,
	PORT_COUNT
};
#define PACKET_MAX_BODY_BYTES (256 * KIB)

enum packet_type {
	/* Either way: see link.h. */
	PACKET_DATA = 1, /* #lane data */
	PACKET_WRITTEN,  /* #lane #bytes: so many more have reached their reader */

	/* On PORT_ROOT. Up, a request of the guest's kernel, as FUSE has it. Down, the reply. */
	PACKET_FUSE,

	/* In a template, in this order. */
	PACKET_BOOT,   /* down: entropy. The sandbox is built, as far as it can be */
	PACKET_STAGED, /* up: #bytes of the guest's memory that are in use. The sandbox is frozen */
	/*
	 * Down and up, on each port. The guest starts nothing more, and after the second answer
	 * nothing is on its way. It is then saved.
	 */
	PACKET_PARK,
	PACKET_PARKED,

	/* Down. */
	PACKET_CLOCK,  /* #microseconds since 1970 */
	PACKET_RESUME, /* on each port: entropy #hurry. A restored machine is a sandbox from here on
			*/
	PACKET_LIMIT,  /* #guest_limit_kind #value */
	PACKET_DROP_JOBS, /* see RELAY_DROP_JOBS */

	/* Up. */
	PACKET_COUNTS, /* (#cgroup_counter #value)... */
	PACKET_ENDED,  /* the sandbox's init has, and all that it sent has been written */
};

/* The memory that a guest has beyond its sandbox's limit, for its kernel and its relay. */
#define VM_GUEST_SLACK_BYTES (48 * MIB)

enum {
	VM_INIT_PIDS = 1 /* what a sandbox's init adds to its cgroup, inside */
};
