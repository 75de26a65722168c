/* The proxy. Pure. Reads a sandbox's HTTP request, which is hostile, and writes it afresh. */
#include "proxy/request.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

struct header {
	const char *name, *value;
};

/* Start from zeroes. */
static bool next_header(const struct http_request *request, struct header *header)
{
	size_t at = header->value ? (size_t)(header->value - request->headers.data) +
					    strlen(header->value) + 1
				  : 0;
	if (at >= request->headers.size)
		return false;
	header->name = request->headers.data + at;
	header->value = header->name + strlen(header->name) + 1;
	return true;
}

static int keep(struct http_request *request, struct buf *out, const char *data, size_t size)
{
	buf_append(out, data, size);
	return out->failed || request->url.size + request->headers.size > PROXY_MAX_HEAD_BYTES;
}

static int on_url(http_parser *parser, const char *data, size_t size)
{
	struct http_request *request = parser->data;
	for (size_t i = 0; i < size; i++)
		if ((unsigned char)data[i] <= ' ' || data[i] == 0x7f)
			return -1;
	return keep(request, &request->url, data, size);
}

static int on_header_part(struct http_request *request, bool is_value, const char *data,
			  size_t size)
{
	/* Trailers are dropped. */
	if (request->has_head)
		return 0;
	for (size_t i = 0; i < size; i++) {
		unsigned char byte = (unsigned char)data[i];
		if (is_value ? iscntrl(byte) && byte != '\t'
			     : !isalnum(byte) && !(byte && strchr("!#$%&'*+-.^_`|~", byte)))
			return -1;
	}
	if (is_value != request->in_value)
		buf_append(&request->headers, "", 1);
	request->in_value = is_value;
	return keep(request, &request->headers, data, size);
}

static int on_name(http_parser *parser, const char *data, size_t size)
{
	return on_header_part(parser->data, false, data, size);
}

static int on_value(http_parser *parser, const char *data, size_t size)
{
	return on_header_part(parser->data, true, data, size);
}

static int on_head(http_parser *parser)
{
	struct http_request *request = parser->data;
	bool has_headers = request->headers.size > 0;
	if (parser->http_major != 1 || parser->http_minor > 1 || has_headers != request->in_value ||
	    keep(request, &request->headers, "", has_headers) ||
	    keep(request, &request->url, "", 1))
		return -1;
	for (struct header header = { 0 }; next_header(request, &header);)
		if (!header.name[0] || (strcasecmp(header.name, "Transfer-Encoding") == 0 &&
					strcasecmp(header.value, "chunked") != 0))
			return -1;
	request->is_chunked = parser->flags & F_CHUNKED;
	request->has_length = parser->flags & F_CONTENTLENGTH;
	request->length = request->has_length ? parser->content_length : 0;
	request->keeps_alive = parser->http_minor == 1 && http_should_keep_alive(parser);
	if (request->is_chunked && (request->has_length || parser->http_minor == 0))
		return -1;
	request->has_head = true;
	return 0;
}

static int on_body(http_parser *parser, const char *data, size_t size)
{
	struct http_request *request = parser->data;
	bool is_chunk = request->is_chunked && size > 0;
	if (is_chunk)
		buf_printf(&request->body, "%zx\r\n", size);
	buf_append(&request->body, data, size);
	if (is_chunk)
		buf_printf(&request->body, "\r\n");
	return request->body.failed;
}

static int on_end(http_parser *parser)
{
	struct http_request *request = parser->data;
	if (request->is_chunked)
		buf_printf(&request->body, "0\r\n\r\n");
	request->is_done = true;
	http_parser_pause(parser, 1);
	return request->body.failed;
}

void request_reset(struct http_request *request)
{
	buf_free(&request->url);
	buf_free(&request->headers);
	buf_free(&request->body);
	*request = (struct http_request){ 0 };
	http_parser_init(&request->parser, HTTP_REQUEST);
	request->parser.data = request;
}

ssize_t request_read(struct http_request *request, struct span input)
{
	static const http_parser_settings handlers = { .on_url = on_url,
						       .on_header_field = on_name,
						       .on_header_value = on_value,
						       .on_headers_complete = on_head,
						       .on_body = on_body,
						       .on_message_complete = on_end };
	if (input.size == 0 || request->is_done)
		return 0;
	size_t used = http_parser_execute(&request->parser, &handlers, input.data, input.size);
	enum http_errno error = HTTP_PARSER_ERRNO(&request->parser);
	return error == HPE_OK || error == HPE_PAUSED ? (ssize_t)used : -EBADMSG;
}

/* Returns what follows the host in an absolute URL, or NULL. */
static const char *parse_url(const char *url, struct target *ret)
{
	bool is_tls = strncasecmp(url, "https://", strlen("https://")) == 0;
	if (!is_tls && strncasecmp(url, "http://", strlen("http://")) != 0)
		return NULL;
	const char *host = strchr(url, '/') + 2;
	size_t size = strcspn(host, "/?#");
	*ret = (struct target){ .is_tls = is_tls };
	return host_parse((struct span){ host, size }, is_tls ? 443 : 80, &ret->host) < 0
		       ? NULL
		       : host + size;
}

const char *request_find_target(const struct http_request *request, struct target *ret)
{
	if (request->parser.method != HTTP_CONNECT)
		return parse_url(request->url.data, ret)
			       ? NULL
			       : "this is a proxy: ask it for a whole http:// or https:// URL";
	*ret = (struct target){ .is_tunnel = true };
	return host_parse(span_of(request->url.data), 0, &ret->host) < 0 || !ret->host.port ||
			       request_has_body(request)
		       ? "CONNECT takes HOST:PORT, and no body"
		       : NULL;
}

/* The path and query, or NULL if the URL is another host's. */
static const char *find_path(const struct http_request *request, const struct target *target)
{
	const char *url = request->url.data;
	struct target named;
	if (url[0] == '/' || strcmp(url, "*") == 0)
		return url;
	const char *path = parse_url(url, &named);
	return path && named.is_tls == target->is_tls && host_is_within(&named.host, &target->host)
		       ? path
		       : NULL;
}

bool request_is_for(const struct http_request *request, const struct target *target)
{
	for (struct header header = { 0 }; next_header(request, &header);) {
		struct host named;
		struct span text = { header.value, strcspn(header.value, " \t") };
		if (strcasecmp(header.name, "Host") == 0 &&
		    (host_parse(text, target->host.port, &named) < 0 ||
		     !host_is_within(&named, &target->host)))
			return false;
	}
	return request->parser.method != HTTP_CONNECT && find_path(request, target);
}

/* Servers that follow CGI cannot tell "-" from "_", and some not from any other punctuation. */
static int fold(char character)
{
	return isalnum((unsigned char)character) ? tolower((unsigned char)character) : '-';
}

static bool is_alike(const char *name, const char *other)
{
	while (*name && *other && fold(*name) == fold(*other))
		name++, other++;
	return !*name && !*other;
}

static bool is_among(const char *name, const char *const *names)
{
	while (*names && !is_alike(name, *names))
		names++;
	return *names;
}

static bool is_passed_on(const struct http_request *request, const struct addition *addition,
			 const char *name)
{
	static const char *const ours[] = { "Host",       "Content-Length",   "Transfer-Encoding",
					    "Connection", "Keep-Alive",       "TE",
					    "Trailer",    "Proxy-Connection", "Proxy-Authorization",
					    NULL };
	/* Some servers take another host or method from these. */
	static const char *const overrides[] = {
		"Forwarded",     "X-Forwarded-Host",  "X-Host", "X-HTTP-Method-Override",
		"X-HTTP-Method", "X-Method-Override", NULL
	};
	if (strcasecmp(name, "Upgrade") == 0)
		return request->parser.upgrade;
	return !is_among(name, ours) && !(addition->header && (is_alike(name, addition->header) ||
							       is_among(name, overrides)));
}

const char *request_write_head(const struct http_request *request, const struct target *target,
			       const struct addition *addition, struct buf *out)
{
	const http_parser *parser = &request->parser;
	if (addition->header && parser->method == HTTP_TRACE)
		return "TRACE would send the host's credential back";
	if (parser->upgrade && request_has_body(request))
		return "a request with Upgrade may have no body";

	char text[HOST_TEXT_BYTES];
	struct host host = target->host;
	host.port = host.port == (target->is_tls ? 443 : 80) ? 0 : host.port;
	const char *path = find_path(request, target);
	CHECK(path);
	buf_printf(out, "%s %s%s HTTP/1.%u\r\nHost: %s\r\n", http_method_str(parser->method),
		   path[0] == '/' || path[0] == '*' ? "" : "/", path, parser->http_minor,
		   host_format(&host, text));
	for (struct header header = { 0 }; next_header(request, &header);)
		if (is_passed_on(request, addition, header.name))
			buf_printf(out, "%s: %s\r\n", header.name, header.value);
	if (addition->header)
		buf_printf(out, "%s: %s\r\n", addition->header, addition->value);
	if (request->is_chunked)
		buf_printf(out, "Transfer-Encoding: chunked\r\n");
	else if (request->has_length)
		buf_printf(out, "Content-Length: %" PRIu64 "\r\n", request->length);
	if (parser->upgrade || addition->closes)
		buf_printf(out, "Connection: %s\r\n", parser->upgrade ? "Upgrade" : "close");
	buf_printf(out, "\r\n");
	return NULL;
}
