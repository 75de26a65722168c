/* The command line's pure parts: where an entry at the prompt ends, and bytes in JSON. */
#include "clients/cli/entry.h"
#include "clients/common/convert.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Each is one entry: it must be complete at its last line, and at none before. */
static const struct {
	enum runtime runtime;
	const char *text;
} entries[] = {
	{ RUNTIME_PYTHON, "x = {'a': ')'}  # (:\n" },
	{ RUNTIME_PYTHON, "x = [n\nfor n in y]\n" },
	{ RUNTIME_PYTHON, "x = 1 + \\\n2\n" },
	{ RUNTIME_PYTHON, "s = '''a'\n\n\n\\''' '''\n" },
	{ RUNTIME_PYTHON, "s = 'never closed\n" },
	{ RUNTIME_PYTHON, "if x: y\nelse: z\n\n" },
	{ RUNTIME_PYTHON, "@cache\ndef f():  # note\n  pass\n\n" },
	{ RUNTIME_PYTHON, "match x:\n  case 1: pass\n\n" },
	{ RUNTIME_PYTHON, "iffy = a @ b\n" },
	{ RUNTIME_PYTHON, "(\n\n\n" },
	{ RUNTIME_SHELL, "echo if $# [ 'a\\' $((1 << 2)) # it's\n" },
	{ RUNTIME_SHELL, "for a in 1; do if b; then\nc; fi\ndone\n" },
	{ RUNTIME_SHELL, "case $a in\nb) c;;\nesac\n" },
	{ RUNTIME_SHELL, "f() {\necho \"\n${#a}\"\n}\n" },
	{ RUNTIME_SHELL, "a |\nb &&\nc &\n" },
	{ RUNTIME_SHELL, "cat <<'END' > f\nit's {\nEND\n" },
	{ RUNTIME_SHELL, "cat <<< word\n" },
	{ RUNTIME_NODE, "f(`\n)`, { // )}\n})\n" },
	{ RUNTIME_NODE, "/`/\n\n\n" },
};

static void entries_end_where_they_should(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(entries); i++) {
		const char *text = entries[i].text;
		for (const char *end = strchr(text, '\n'); end; end = strchr(end + 1, '\n')) {
			struct span typed = { text, (size_t)(end - text) + 1 };
			if (entry_is_complete(entries[i].runtime, typed) != (end[1] == '\0'))
				fail_msg("wrong after %zu bytes of: %s", typed.size, text);
		}
	}
}

static void base64_is_taken_in_its_usual_forms(void **state)
{
	(void)state;
	static const char *const good[] = { "+/8=", "+/8", "-_8", " +/\r\n8=\n" };
	static const char *const bad[] = { "A", "AA=A", "AA*A", "AAAAA=" };
	for (size_t i = 0; i < ARRAY_LEN(good); i++) {
		AUTO_BUF struct buf bytes = { 0 };
		assert_int_equal(convert_decode_base64(span_of(bad[i]), &bytes), -EINVAL);
		assert_int_equal(convert_decode_base64(span_of(good[i]), &bytes), 0);
		assert_true(span_is(buf_span(&bytes), "\xfb\xff"));
	}
}

static void json_survives_the_wire(void **state)
{
	(void)state;
	json_auto_t *sent = json_loads("{\"stdout\": \"\\ufffd\", \"stdout_base64\": \"/w==\", "
				       "\"n\": [-1, 0.5, true, null],"
				       " \"files\": [{\"data\": null, \"data_base64\": \"/g==\"}],"
				       " \"env\": {\"A_base64\": \"not base64!\"}}",
				       0, NULL);
	AUTO_BUF struct buf packed = { 0 };
	AUTO_BUF struct buf problem = { 0 };
	msgpack_packer packer = wire_packer(&packed);
	wire_begin_result(&packer, 1);
	assert_int_equal(convert_from_json(&packer, sent, &problem), 0);

	struct wire_message message;
	assert_int_equal(wire_decode(buf_span(&packed), &message), 0);
	assert_true(span_is(wire_get_bytes(message.result, "stdout"), "\xff"));
	json_auto_t *received = convert_to_json(message.result);
	wire_message_free(&message);
	assert_true(json_equal(sent, received));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(entries_end_where_they_should),
		cmocka_unit_test(base64_is_taken_in_its_usual_forms),
		cmocka_unit_test(json_survives_the_wire),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
