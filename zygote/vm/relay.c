/* A virtual machine's relay on the host, confined as a part of its sandbox. It trusts poolmgr. */
#include "zygote/vm/relay.h"

#include "base/clock.h"
#include "base/share.h"
#include "protocol/control.h"

#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/socket.h>

enum {
	ENTROPY_BYTES = 64,
	ROOT_WATCHES = LINK_WATCH_COUNT,
	LIMITS_WATCH = 2 * LINK_WATCH_COUNT,
	PARKS = 2,
	/* From a handler, to end the link with no fault. */
	IS_PARKED = -ECANCELED
};

static int serve_file(struct relay *relay, struct frame packet)
{
	AUTO_BUF struct buf reply = { 0 };
	int rc = file_server_answer(&relay->files, frame_take(&packet), &reply);
	if (rc == 0 && reply.size > 0)
		link_send_bytes(&relay->root, PACKET_FUSE, buf_span(&reply));
	return rc;
}

static int store_counts(const struct relay *relay, struct frame packet)
{
	while (frame_has_more(&packet)) {
		uint64_t counter = frame_take_number(&packet), value = frame_take_number(&packet);
		if (packet.bad || counter >= CGROUP_COUNTER_COUNT)
			return -EBADMSG;
		if (pwrite(relay->counts_fd, &value, sizeof value,
			   (off_t)(counter * sizeof value)) < 0)
			return -errno;
	}
	return 0;
}

static int take_parked(struct relay *relay, struct link *link, enum vm_port port)
{
	if (!relay->is_template)
		return -EBADMSG;
	if (++relay->parks[port] < PARKS)
		link_send_numbers(link, PACKET_PARK, NULL, 0);
	return relay->parks[PORT_CHANNEL] == PARKS && relay->parks[PORT_ROOT] == PARKS ? IS_PARKED
										       : 0;
}

static int take_from_root(struct link *link, struct frame packet)
{
	struct relay *relay = CONTAINER_OF(link, struct relay, root);
	if (packet.type == PACKET_PARKED)
		return take_parked(relay, link, PORT_ROOT);
	return packet.type == PACKET_FUSE ? serve_file(relay, packet) : -EBADMSG;
}

static int take_from_channel(struct link *link, struct frame packet)
{
	struct relay *relay = CONTAINER_OF(link, struct relay, channel);
	switch ((enum packet_type)packet.type) {
	case PACKET_COUNTS:
		return relay->is_template ? 0 : store_counts(relay, packet);
	case PACKET_STAGED:
		relay->staged_bytes = frame_take_number(&packet);
		link_send_numbers(&relay->channel, PACKET_PARK, NULL, 0);
		link_send_numbers(&relay->root, PACKET_PARK, NULL, 0);
		return relay->is_template ? 0 : -EBADMSG;
	case PACKET_PARKED:
		return take_parked(relay, link, PORT_CHANNEL);
	case PACKET_ENDED:
		return -EPIPE;
	default:
		return -EBADMSG;
	}
}

void relay_init(struct relay *relay, const int port_fds[PORT_COUNT], const int fds[GUEST_FD_COUNT])
{
	relay->root = (struct link){ .port_fd = port_fds[PORT_ROOT], .take = take_from_root };
	/* The guest holds a job's end back until it hears that the job's output is here. */
	relay->channel = (struct link){ .port_fd = port_fds[PORT_CHANNEL],
					.least_told_bytes = 1,
					.take = take_from_channel };
	for (enum guest_fd which = 0; which < GUEST_FD_COUNT; which++)
		relay->channel.lanes[which] = (struct lane){
			.fd = fds[which],
			.is_read =
				fds[which] >= 0 && (which == GUEST_AGENT || which == GUEST_RUNTIME),
			.is_written = fds[which] >= 0,
		};
}

static void tell_time(struct relay *relay)
{
	link_send_numbers(&relay->channel, PACKET_CLOCK, (uint64_t[]){ clock_wall_us() }, 1);
}

static int give_entropy(struct relay *relay, enum packet_type type, bool hurry)
{
	char entropy[ENTROPY_BYTES];
	if (getentropy(entropy, sizeof entropy) < 0)
		return -errno;
	size_t mark = link_packet_begin(&relay->channel, type);
	frame_add(&relay->channel.out, (struct span){ entropy, sizeof entropy });
	frame_add_number(&relay->channel.out, hurry);
	frame_end(&relay->channel.out, mark);
	return 0;
}

int relay_resume(struct relay *relay, bool hurry)
{
	tell_time(relay);
	link_send_numbers(&relay->root, PACKET_RESUME, NULL, 0);
	return give_entropy(relay, PACKET_RESUME, hurry);
}

static void drop_jobs(struct relay *relay)
{
	char unread[4 * KIB];
	while (read(relay->channel.lanes[GUEST_RUNTIME].fd, unread, sizeof unread) > 0)
		continue;
	link_send_numbers(&relay->channel, PACKET_DROP_JOBS, NULL, 0);
}

static void pass_limit(struct relay *relay, struct guest_limit limit)
{
	CHECK(limit.kind < GUEST_LIMIT_COUNT);
	uint64_t numbers[] = { limit.kind, left_of(limit.value, relay->hosts_share[limit.kind]) };
	link_send_numbers(&relay->channel, PACKET_LIMIT, numbers, ARRAY_LEN(numbers));
}

static int pass_orders(struct relay *relay)
{
	union {
		char command;
		struct guest_limit limit;
	} order;
	ssize_t size;
	while ((size = recv(relay->limits_fd, &order, sizeof order, MSG_DONTWAIT)) > 0) {
		CHECK(size == sizeof order.limit ||
		      (size == 1 && order.command == RELAY_DROP_JOBS));
		if (size == 1)
			drop_jobs(relay);
		else
			pass_limit(relay, order.limit);
	}
	return size == 0 ? -EPIPE : errno == EAGAIN ? 0 : -errno;
}

static int pass_lane(struct relay *relay, enum guest_fd which)
{
	char piece[LINK_PIECE_BYTES];
	int waiting = 0;
	/* Limits go ahead of the bytes that were sent after them: look, pass those, and then read.
	 */
	(void)ioctl(relay->channel.lanes[which].fd, FIONREAD, &waiting);
	int rc = pass_orders(relay);
	ssize_t size = link_read_lane(&relay->channel, which, piece, max_u64((uint64_t)waiting, 1));
	if (rc < 0 || size <= 0)
		return size == 0 ? -EPIPE : rc;
	/* Again as it is leased: it has heard the first late, and may have waited for hours. */
	if (!relay->has_told_time)
		tell_time(relay);
	relay->has_told_time = true;
	link_send_data(&relay->channel, which, (struct span){ piece, (size_t)size });
	return 0;
}

static int take_turn(struct relay *relay)
{
	/* An interrupt goes to the agent, and must not overtake its job. */
	static const enum guest_fd order[] = { GUEST_RUNTIME, GUEST_AGENT };
	struct pollfd watched[LIMITS_WATCH + 1] = {
		[LIMITS_WATCH] = { .fd = relay->limits_fd, .events = POLLIN },
	};
	int rc = link_flush(&relay->channel);
	if (rc < 0 || (rc = link_flush(&relay->root)) < 0)
		return rc;
	link_watch(&relay->channel, watched);
	link_watch(&relay->root, watched + ROOT_WATCHES);
	if (TEMP_FAILURE_RETRY(poll(watched, ARRAY_LEN(watched), -1)) < 0)
		return -errno;
	rc = link_receive(&relay->channel, watched);
	if (rc == 0)
		rc = link_receive(&relay->root, watched + ROOT_WATCHES);
	if (rc == 0 && watched[LIMITS_WATCH].revents)
		rc = pass_orders(relay);
	for (size_t i = 0; rc == 0 && i < ARRAY_LEN(order); i++)
		if (watched[order[i]].revents & ~POLLOUT)
			rc = pass_lane(relay, order[i]);
	return rc;
}

int relay_run(struct relay *relay)
{
	int rc = 0;
	if (relay->is_template) {
		tell_time(relay);
		rc = give_entropy(relay, PACKET_BOOT, false);
	}
	while (rc == 0)
		rc = take_turn(relay);
	return rc == IS_PARKED ? 0 : rc;
}
