/* Pure. Takes apart the addresses that the fleet connects to. */
#include "protocol/redis_url.h"

#include <ctype.h>

enum {
	REDIS_STANDARD_PORT = 6379
};

static struct span between(const char *start, const char *end)
{
	return (struct span){ start, (size_t)(end - start) };
}

static int parse_u16(struct span digits)
{
	int value = 0;
	for (size_t i = 0; i < digits.size; i++) {
		if (!isdigit((unsigned char)digits.data[i]))
			return -EINVAL;
		value = value * 10 + (digits.data[i] - '0');
		if (value > UINT16_MAX)
			return -EINVAL;
	}
	return digits.size > 0 ? value : -EINVAL;
}

int endpoint_parse(struct span text, uint16_t standard_port, struct endpoint *ret)
{
	const char *end = text.data + text.size;
	bool bracketed = text.size > 0 && text.data[0] == '[';
	const char *host_end = memchr(text.data, bracketed ? ']' : ':', text.size);
	if (!host_end && bracketed)
		return -EINVAL;
	if (!host_end)
		host_end = end;

	struct span host = between(text.data + bracketed, host_end);
	const char *rest = host_end + bracketed;
	int port = standard_port;
	if (rest < end)
		port = *rest == ':' ? parse_u16(between(rest + 1, end)) : -EINVAL;
	if (port <= 0 || host.size == 0 || host.size >= sizeof(ret->host))
		return -EINVAL;

	*ret = (struct endpoint){ .port = (uint16_t)port };
	memcpy(ret->host, host.data, host.size);
	return 0;
}

static int unescape(struct span text, char ret[SETTINGS_PATH_BYTES])
{
	size_t size = 0;
	for (size_t i = 0; i < text.size; i++) {
		char byte = text.data[i];
		if (byte == '%') {
			if (text.size - i < 3 || !isxdigit((unsigned char)text.data[i + 1]) ||
			    !isxdigit((unsigned char)text.data[i + 2]))
				return -EINVAL;
			char digits[] = { text.data[i + 1], text.data[i + 2], '\0' };
			byte = (char)strtoul(digits, NULL, 16);
			i += 2;
		}
		if (byte == '\0' || size == SETTINGS_PATH_BYTES - 1)
			return -EINVAL;
		ret[size++] = byte;
	}
	ret[size] = '\0';
	return 0;
}

/* With no colon it is all password, as redis-cli reads it. */
static int parse_login(struct span login, struct redis_url *url)
{
	const char *colon = memchr(login.data, ':', login.size);
	if (!colon)
		return unescape(login, url->password);
	int rc = unescape(between(login.data, colon), url->user);
	return rc < 0 ? rc : unescape(between(colon + 1, login.data + login.size), url->password);
}

static int parse_tcp(const char *text, struct redis_url *url)
{
	const char *slash = strchrnul(text, '/');
	int database = slash[0] && slash[1] ? parse_u16(span_of(slash + 1)) : 0;
	if (database < 0)
		return database;
	url->database = (unsigned)database;
	return endpoint_parse(between(text, slash), REDIS_STANDARD_PORT, &url->tcp);
}

static const char *after_scheme(const char *text, const char *scheme)
{
	return strncmp(text, scheme, strlen(scheme)) == 0 ? text + strlen(scheme) : NULL;
}

int redis_url_parse(const char *text, struct redis_url *ret)
{
	*ret = (struct redis_url){ 0 };
	const char *rest = after_scheme(text, "unix://");
	if (!rest)
		rest = after_scheme(text, "redis+unix://");
	bool is_unix = rest != NULL;
	if (!rest)
		rest = after_scheme(text, "redis://");
	if (!rest)
		return -EINVAL;

	const char *at = rest[0] == '/' ? NULL : strrchr(rest, '@');
	if (at) {
		int rc = parse_login(between(rest, at), ret);
		if (rc < 0)
			return rc;
		rest = at + 1;
	}
	if (!is_unix)
		return parse_tcp(rest, ret);
	return rest[0] == '/' && rest[1] ? unescape(span_of(rest), ret->path) : -EINVAL;
}
