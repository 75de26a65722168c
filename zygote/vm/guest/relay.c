/*
 * A virtual machine's PID 1, as root of the guest and outside the sandbox's cgroup. It trusts the
 * host.
 */
#include "zygote/vm/guest/relay.h"

#include "base/clock.h"
#include "base/io.h"
#include "zygote/vm/guest/order.h"
#include "zygote/vm/guest/sandbox.h"

#include <fcntl.h>
#include <linux/random.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum {
	STAGE_WATCH = LINK_WATCH_COUNT,
	MEMORY_WATCH,
	PIDS_WATCH,
	WATCH_COUNT,
	MOST_ENTROPY_BYTES = 256
};

struct relay {
	struct link link;
	struct order order;
	struct guest_limits limits;
	struct guest_plan plan;
	int stage_fd; /* to the sandbox's init */
	enum {
		BOOTING,
		STAGING,
		PARKED,
		SERVING
	} phase;
	int inside[GUEST_FD_COUNT];
};

static size_t lane_count(const struct relay *relay)
{
	return relay->plan.pool.runtime == RUNTIME_COMMAND ? GUEST_RUNTIME : GUEST_FD_COUNT;
}

static int open_lanes(struct relay *relay)
{
	relay->link.lanes[GUEST_RUNTIME].fd = -1;
	for (enum guest_fd which = 0; which < lane_count(relay); which++) {
		int ends[2];
		bool is_channel = which == GUEST_AGENT || which == GUEST_RUNTIME;
		int rc = guest_open_pair(which, ends);
		if (rc < 0 || (rc = io_set_nonblocking(ends[0], true)) < 0)
			return rc;
		relay->link.lanes[which] =
			(struct lane){ .fd = ends[0], .is_read = true, .is_written = is_channel };
		relay->inside[which] = ends[1];
	}
	return 0;
}

/* The kernel's generator starts again from it, and so does all that is drawn from that. */
static int take_entropy(struct span entropy)
{
	union {
		struct rand_pool_info info;
		char room[sizeof(struct rand_pool_info) + MOST_ENTROPY_BYTES];
	} given = { .info = { (int)entropy.size * 8, (int)entropy.size } };
	if (entropy.size == 0 || entropy.size > MOST_ENTROPY_BYTES)
		return -EBADMSG;
	memcpy(given.room + sizeof given.info, entropy.data, entropy.size);
	AUTO_CLOSE int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
	return ioctl(fd, RNDADDENTROPY, &given) < 0 ? -errno : or_errno(ioctl(fd, RNDRESEEDCRNG));
}

static int start_sandbox(struct relay *relay)
{
	int pair[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return -errno;
	AUTO_CLOSE int theirs = pair[1];
	relay->stage_fd = pair[0];
	relay->phase = STAGING;
	pid_t pid = guest_sandbox_start(&relay->limits, theirs, relay->inside[GUEST_STDERR]);
	/* So that it does not run at each line that is printed. */
	if (pid > 0 && sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){ 0 }) < 0)
		return -errno;
	return pid < 0 ? pid : 0;
}

static void close_inside(struct relay *relay)
{
	for (size_t i = 0; i < lane_count(relay); i++)
		fd_close(&relay->inside[i]);
}

/* What was printed for the template is not the sandbox's. */
static void drop_output(struct relay *relay)
{
	char unread[4 * KIB];
	for (enum guest_fd which = GUEST_STDOUT; which <= GUEST_STDERR; which++)
		while (read(relay->link.lanes[which].fd, unread, sizeof unread) > 0)
			continue;
}

static int take_staged(struct relay *relay)
{
	struct guest_staged staged;
	uint64_t used_bytes;
	relay->phase = PARKED;
	/* It has ended, and said why. The end of its channel follows that. */
	if (io_read_all(relay->stage_fd, &staged, sizeof staged) < 0) {
		close_inside(relay);
		return 0;
	}
	int rc = limits_begin(&relay->limits, &relay->plan.pool.standard, &used_bytes);
	drop_output(relay);
	if (rc == 0)
		link_send_numbers(&relay->link, PACKET_STAGED, &used_bytes, 1);
	return rc;
}

static int resume(struct relay *relay, char hurry)
{
	relay->phase = SERVING;
	int rc = io_send_fds(relay->stage_fd, &hurry, 1, relay->inside, lane_count(relay));
	close_inside(relay);
	if (rc == 0)
		rc = io_write_all(relay->stage_fd, "", 1);
	return rc < 0 ? rc : limits_thaw();
}

static int take_limit(struct relay *relay, struct frame packet)
{
	enum guest_limit_kind kind = (enum guest_limit_kind)frame_take_number(&packet);
	return limits_set(&relay->limits, kind, frame_take_number(&packet));
}

static int set_clock(uint64_t ns)
{
	const struct timespec now = { (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) };
	return or_errno(clock_settime(CLOCK_REALTIME, &now));
}

static int take_packet(struct link *link, struct frame packet)
{
	struct relay *relay = CONTAINER_OF(link, struct relay, link);
	if (packet.type == PACKET_LIMIT)
		return take_limit(relay, packet);
	if (packet.type == PACKET_DROP_JOBS) {
		link_discard(link, GUEST_RUNTIME);
		return 0;
	}
	if (packet.type == PACKET_CLOCK)
		return set_clock(frame_take_number(&packet) * NS_PER_US);
	if (packet.type == PACKET_PARK) {
		link_send_numbers(link, PACKET_PARKED, NULL, 0);
		return 0;
	}
	int rc = take_entropy(frame_take(&packet));
	if (rc < 0)
		return rc;
	return packet.type == PACKET_BOOT ? start_sandbox(relay)
					  : resume(relay, (char)frame_take_number(&packet));
}

static void tell_counts(struct order *order)
{
	struct relay *relay = CONTAINER_OF(order, struct relay, order);
	unsigned changed = limits_count(&relay->limits);
	for (uint64_t i = 0; i < CGROUP_COUNTER_COUNT; i++)
		if (changed & 1U << i)
			link_send_numbers(&relay->link, PACKET_COUNTS,
					  (uint64_t[]){ i, relay->limits.counts[i] }, 2);
}

static int take_turn(struct relay *relay)
{
	const int *cgroup = relay->limits.cgroup.fds;
	bool is_serving = relay->phase == SERVING;
	struct pollfd watched[WATCH_COUNT] = {
		[STAGE_WATCH] = { relay->phase == STAGING ? relay->stage_fd : -1, POLLIN, 0 },
		[MEMORY_WATCH] = { is_serving ? cgroup[CGROUP_MEMORY_EVENTS] : -1, POLLPRI, 0 },
		[PIDS_WATCH] = { is_serving ? cgroup[CGROUP_PIDS_EVENTS] : -1, POLLPRI, 0 },
	};
	int rc = link_flush(&relay->link);
	if (rc < 0)
		return rc;
	link_watch(&relay->link, watched);
	order_watch(&relay->order, watched);
	if (TEMP_FAILURE_RETRY(poll(watched, WATCH_COUNT, -1)) < 0)
		return -errno;
	rc = link_receive(&relay->link, watched);
	if (watched[MEMORY_WATCH].revents)
		limits_end_thrashing(&relay->limits);
	if (watched[MEMORY_WATCH].revents || watched[PIDS_WATCH].revents)
		tell_counts(&relay->order);
	order_continue(&relay->order, watched);
	return rc == 0 && watched[STAGE_WATCH].revents ? take_staged(relay) : rc;
}

int guest_relay_run(int port_fd)
{
	static struct relay relay;
	relay.link = (struct link){ .port_fd = port_fd,
				    .least_told_bytes = LINK_WINDOW_BYTES / 4,
				    .take = take_packet };
	relay.order.link = &relay.link;
	relay.order.before_frame = tell_counts;
	int rc = guest_read_plan(&relay.plan);
	if (rc == 0)
		rc = limits_open(&relay.limits);
	if (rc == 0)
		rc = open_lanes(&relay);
	while (rc == 0)
		rc = take_turn(&relay);
	return rc;
}
