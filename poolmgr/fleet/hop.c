/* poolmgr, unprivileged. Cuts a stream into messages, and notices when its other end is gone. */
#include "poolmgr/fleet/hop.h"

#include "poolmgr/fleet/timer.h"
#include "poolmgr/pack.h"

#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

enum {
	DOUBTFUL_BEATS = 3,
	DEAD_BEATS = 8,
	CONGESTED_BYTES = 1 << 20,
	KEPT_BUFFER_BYTES = 1 << 16,
};

struct hop {
	struct bufferevent *stream;
	const struct hop_handlers *handlers;
	void *owner;
	struct buf input;
	struct wire_scanner scanner;
	struct event *beat;
	/* Beats are counted, not timed, so that a stall of our own loop condemns nobody. */
	unsigned silent_beats;
	bool paused;
	bool delivering, freed;
	const char *failure;
};

void hop_free(struct hop *hop)
{
	if (!hop)
		return;
	hop->freed = true;
	if (hop->delivering)
		return;
	if (hop->beat)
		event_free(hop->beat);
	bufferevent_free(hop->stream);
	buf_free(&hop->input);
	free(hop);
}

static int take_input(struct hop *hop)
{
	struct evbuffer *arrived = bufferevent_get_input(hop->stream);
	size_t size = evbuffer_get_length(arrived);
	if (size == 0)
		return 0;
	char *room = buf_reserve(&hop->input, size);
	if (!room || evbuffer_remove(arrived, room, size) < 0)
		return -ENOMEM;
	hop->input.size += size;
	hop->silent_beats = 0;
	return 0;
}

/* Returns the size of the message that it passed on, 0 if none is whole, or -errno. */
static ssize_t deliver_one(struct hop *hop, size_t offset)
{
	struct span rest = { hop->input.data + offset, hop->input.size - offset };
	ssize_t size = wire_scan(&hop->scanner, rest);
	if (size <= 0)
		return size;

	struct span bytes = { rest.data, (size_t)size };
	struct wire_message message;
	int rc = wire_decode(bytes, &message);
	if (rc < 0)
		return rc;
	if (!hop_is_notice(&message, "ping"))
		hop->handlers->message(hop->owner, &message, bytes);
	wire_message_free(&message);
	return size;
}

/* A hop that has failed hands over what it holds even while paused: a reply may be in there. */
static void deliver(struct hop *hop)
{
	ssize_t rc = take_input(hop);
	size_t used = 0;
	hop->delivering = true;
	while (rc >= 0 && used < hop->input.size && !hop->freed && (!hop->paused || hop->failure)) {
		rc = deliver_one(hop, used);
		if (rc <= 0)
			break;
		used += (size_t)rc;
	}
	hop->delivering = false;
	if (hop->freed) {
		hop_free(hop);
		return;
	}

	if (used > 0)
		buf_consume(&hop->input, used);
	if (hop->input.size == 0 && hop->input.capacity > KEPT_BUFFER_BYTES)
		buf_free(&hop->input);
	if (rc < 0 && !hop->failure)
		hop->failure = "a message could not be read";
	if (hop->failure)
		hop->handlers->closed(hop->owner, hop->failure);
}

static void on_readable(struct bufferevent *stream, void *hop)
{
	(void)stream;
	deliver(hop);
}

static void on_written(struct bufferevent *stream, void *argument)
{
	(void)stream;
	struct hop *hop = argument;
	if (hop->handlers->drained)
		hop->handlers->drained(hop->owner);
}

static const char *describe_failure(struct bufferevent *stream, short what)
{
	const char *reason = (what & BEV_EVENT_ERROR) && errno ? strerror(errno) : "it was closed";
	unsigned long error;
	while ((error = bufferevent_get_openssl_error(stream)) != 0)
		if (ERR_GET_LIB(error) == ERR_LIB_SSL && ERR_reason_error_string(error))
			reason = ERR_reason_error_string(error);
	return reason;
}

static void on_event(struct bufferevent *stream, short what, void *argument)
{
	struct hop *hop = argument;
	if (!(what & (BEV_EVENT_EOF | BEV_EVENT_ERROR)))
		return;
	if (!hop->failure)
		hop->failure = describe_failure(stream, what);
	deliver(hop);
}

static void wake(struct hop *hop)
{
	bufferevent_trigger(hop->stream, EV_READ,
			    BEV_TRIG_IGNORE_WATERMARKS | BEV_TRIG_DEFER_CALLBACKS);
}

/*
 * libevent would write in the next turn, after this one's teardown and refill. If the socket is
 * full, OpenSSL wants the same bytes again, and gets them when libevent writes its buffer.
 */
static bool send_at_once(struct hop *hop, struct span bytes)
{
	SSL *ssl = bufferevent_openssl_get_ssl(hop->stream);
	if (bytes.size > SSL3_RT_MAX_PLAIN_LENGTH || !SSL_is_init_finished(ssl) ||
	    evbuffer_get_length(bufferevent_get_output(hop->stream)) > 0)
		return false;
	if (SSL_write(ssl, bytes.data, (int)bytes.size) > 0)
		return true;
	ERR_clear_error();
	return false;
}

void hop_send(struct hop *hop, struct span bytes)
{
	if (send_at_once(hop, bytes))
		return;
	if (bufferevent_write(hop->stream, bytes.data, bytes.size) < 0) {
		hop->failure = strerror(ENOMEM);
		wake(hop);
	}
}

void hop_send_built(struct hop *hop, struct buf *message)
{
	if (message->failed) {
		hop->failure = strerror(ENOMEM);
		wake(hop);
	} else {
		hop_send(hop, buf_span(message));
	}
	buf_free(message);
}

void hop_notify(struct hop *hop, const char *method, const char *key, uint64_t value)
{
	struct buf message = { 0 };
	msgpack_packer packer = wire_packer(&message);
	wire_begin_notification(&packer, method);
	msgpack_pack_map(&packer, key ? 1 : 0);
	if (key) {
		pack_number(&packer, key, value);
	}
	hop_send_built(hop, &message);
}

/*
 * While we do not read we cannot hear beats, but the other host's kernel still acknowledges ours.
 * TCP_USER_TIMEOUT would not do: it also ends a connection whose reader is only slow.
 */
static bool is_acknowledged(const struct hop *hop)
{
	struct tcp_info info;
	socklen_t size = sizeof(info);
	if (getsockopt(bufferevent_getfd(hop->stream), IPPROTO_TCP, TCP_INFO, &info, &size) < 0)
		return false;
	return info.tcpi_retransmits == 0 && info.tcpi_probes < 2;
}

static void on_beat(evutil_socket_t fd, short what, void *argument)
{
	(void)fd, (void)what;
	struct hop *hop = argument;
	hop->silent_beats = hop->paused && is_acknowledged(hop) ? 0 : hop->silent_beats + 1;
	if (hop->silent_beats >= DEAD_BEATS) {
		hop->failure = "it stopped answering";
		deliver(hop);
		return;
	}

	timer_arm_ms(hop->beat, HOP_BEAT_MS);
	if (!hop_is_congested(hop))
		hop_notify(hop, "ping", NULL, 0);
}

void hop_start_beating(struct hop *hop)
{
	timer_arm_ms(hop->beat, HOP_BEAT_MS);
}

bool hop_is_doubtful(const struct hop *hop)
{
	return hop->silent_beats >= DOUBTFUL_BEATS;
}

bool hop_is_congested(const struct hop *hop)
{
	return evbuffer_get_length(bufferevent_get_output(hop->stream)) > CONGESTED_BYTES;
}

void hop_pause(struct hop *hop, bool paused)
{
	if (hop->paused == paused)
		return;
	hop->paused = paused;
	if (paused) {
		bufferevent_disable(hop->stream, EV_READ);
	} else {
		bufferevent_enable(hop->stream, EV_READ);
		wake(hop);
	}
}

struct hop *hop_new(struct bufferevent *stream, const struct hop_handlers *handlers, void *owner)
{
	if (!stream)
		return NULL;
	struct hop *hop = calloc(1, sizeof(*hop));
	if (!hop) {
		bufferevent_free(stream);
		return NULL;
	}
	*hop = (struct hop){ .stream = stream, .handlers = handlers, .owner = owner };
	hop->beat = evtimer_new(bufferevent_get_base(stream), on_beat, hop);
	bufferevent_setcb(stream, on_readable, on_written, on_event, hop);
	if (!hop->beat || bufferevent_enable(stream, EV_READ | EV_WRITE) < 0) {
		hop_free(hop);
		return NULL;
	}
	return hop;
}
