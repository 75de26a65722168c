/* sandpool http, before it drops root. Trusts its command line. */
#include "clients/http/options.h"

#include "base/log.h"
#include "clients/http/languages.h"
#include "protocol/quantity.h"

#include <getopt.h>
#include <stdio.h>

#define MAX_CONNECTIONS 65536
#define MAX_TIMEOUT_MS (UINT64_C(24) * 3600 * 1000)

static const char usage[] =
	"Usage: sandpool http --listen HOST:PORT [OPTION...]\n"
	"Serve the /v1 routes, and those of SandboxFusion, Dify and Piston.\n\n"
	"  --listen HOST:PORT     where to listen; port 0 takes a free one\n"
	"  --token-file FILE      accept this bearer token, besides tenants' tokens\n"
	"  --no-auth              accept requests without a token; only on loopback\n"
	"  --socket PATH          the daemon's socket\n"
	"  --user NAME            who to become when started as root (default nobody)\n"
	"  --language NAME=POOL   the pool for a drop-in route's language; may repeat\n"
	"  --max-body SIZE        the largest request body (default 32MiB)\n"
	"  --max-connections N    further connections wait (default 1024)\n"
	"  --timeout TIME         to stay idle, send a request or take a reply (default 60s)\n";

static const struct option flags[] = {
	{ "listen", required_argument, NULL, 'l' },
	{ "token-file", required_argument, NULL, 'f' },
	{ "no-auth", no_argument, NULL, 'n' },
	{ "socket", required_argument, NULL, 's' },
	{ "user", required_argument, NULL, 'u' },
	{ "language", required_argument, NULL, 'g' },
	{ "max-body", required_argument, NULL, 'b' },
	{ "max-connections", required_argument, NULL, 'c' },
	{ "timeout", required_argument, NULL, 't' },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

static int take_quantity(const char *flag, enum limit_unit unit, uint64_t most, uint64_t *ret)
{
	if (quantity_parse(span_of(optarg), unit, ret) == 0 && *ret > 0 && *ret <= most)
		return 0;
	AUTO_BUF struct buf ceiling = { 0 };
	quantity_format(&ceiling, most, unit);
	log_error("%s takes %s, above 0 and at most %.*s, not \"%s\"", flag, quantity_example(unit),
		  (int)ceiling.size, ceiling.data, optarg);
	return -EINVAL;
}

static int take_language(json_t *languages)
{
	const char *equals = strchr(optarg, '=');
	AUTO_FREE char *name = equals ? strndup(optarg, (size_t)(equals - optarg)) : NULL;
	if (name && name[0] && equals[1] &&
	    json_object_set_new(languages, languages_canonical(name), json_string(equals + 1)) == 0)
		return 0;
	log_error("--language takes NAME=POOL, such as python=python-data, not \"%s\"", optarg);
	return -EINVAL;
}

static int take_flag(int flag, const char *word, struct http_options *options)
{
	struct peer_limits *limits = &options->limits;
	switch (flag) {
	case 'l':
		options->listen = optarg;
		return 0;
	case 'f':
		options->token_file = optarg;
		return 0;
	case 'n':
		options->no_auth = true;
		return 0;
	case 's':
		options->socket = optarg;
		return 0;
	case 'u':
		options->user = optarg;
		return 0;
	case 'g':
		return take_language(options->languages);
	case 'b':
		return take_quantity("--max-body", UNIT_BYTES, 2 * WIRE_MAX_MESSAGE_BYTES,
				     &limits->max_body_bytes);
	case 'c':
		return take_quantity("--max-connections", UNIT_COUNT, MAX_CONNECTIONS,
				     &limits->max_connections);
	case 't':
		return take_quantity("--timeout", UNIT_MS, MAX_TIMEOUT_MS, &limits->timeout_ms);
	default:
		log_error("%s %s; see `sandpool http --help`", word,
			  flag == ':' ? "needs a value" : "is not an option");
		return -EINVAL;
	}
}

int http_options_parse(int argc, char **argv, struct http_options *ret)
{
	*ret = (struct http_options){
		.limits = { .max_connections = 1024,
			    .max_body_bytes = 32 * MIB,
			    .timeout_ms = 60000 },
		.languages = json_object(),
	};
	for (int flag; (flag = getopt_long(argc, argv, ":h", flags, NULL)) != -1;) {
		if (flag == 'h')
			return fputs(usage, stdout) < 0 ? -EINVAL : 0;
		if (take_flag(flag, argv[optind - 1], ret) < 0)
			return -EINVAL;
	}
	if (optind < argc)
		return take_flag('?', argv[optind], ret);
	if (!ret->listen) {
		log_error("say where to listen, for example with --listen 127.0.0.1:8080");
		return -EINVAL;
	}
	return 1;
}
