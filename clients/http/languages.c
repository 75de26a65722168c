/* sandpool http, unprivileged; trusts no name. */
#include "clients/http/languages.h"

static const struct language standard[] = {
	{ "python",
	  { "py", "py3", "python3" },
	  "main.py",
	  "python3",
	  "import sys; print(*sys.version_info[:3], sep='.')" },
	{ "javascript",
	  { "js", "node", "nodejs", "node-js", "node-javascript" },
	  "main.js",
	  "node",
	  "console.log(process.versions.node)" },
	{ "bash", { "sh", "shell" }, "main.sh", "bash", "echo \"$BASH_VERSION\"" },
};

const struct language *languages_standard(const char *name)
{
	for (size_t i = 0; i < ARRAY_LEN(standard); i++) {
		if (strcmp(standard[i].name, name) == 0)
			return &standard[i];
		for (const char *const *alias = standard[i].aliases; *alias; alias++)
			if (strcmp(*alias, name) == 0)
				return &standard[i];
	}
	return NULL;
}

const char *languages_canonical(const char *name)
{
	const struct language *language = languages_standard(name);
	return language ? language->name : name;
}

json_t *languages_offered(const struct exchange *exchange)
{
	json_t *offered = json_object();
	json_t *chosen = exchange->server->languages;
	json_t *pools = json_object_get(exchange->link->hello, "pools");
	for (size_t i = 0; i < json_array_size(pools); i++) {
		json_t *pool = json_array_get(pools, i);
		const char *own_name = languages_canonical(convert_span(pool).data);
		if (!json_object_get(chosen, own_name) && !json_object_get(offered, own_name))
			json_object_set(offered, own_name, pool);

		const char *name;
		json_t *wanted;
		json_object_foreach(chosen, name, wanted)
			if (json_equal(wanted, pool))
				json_object_set(offered, name, pool);
	}
	return offered;
}

json_t *languages_choose_pool(struct exchange *exchange, int status)
{
	json_t *language = json_object_get(exchange->body, "language");
	const char *wanted = json_request_is_name(language) ? json_string_value(language) : "";
	json_auto_t *offered = languages_offered(exchange);
	json_t *pool = json_object_get(offered, languages_canonical(wanted));
	if (pool)
		return json_incref(pool);

	AUTO_BUF struct buf names = { 0 };
	const char *name;
	json_object_foreach(offered, name, pool)
		buf_printf(&names, "%s%s", names.size ? ", " : "", name);
	exchange_refuse(exchange, status, "unsupported language \"%.64s\"; this server has: %s",
			wanted, names.data ? names.data : "none");
	return NULL;
}
