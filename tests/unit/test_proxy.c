/* What the proxy makes of requests, responses and ClientHellos, however they are cut into pieces.
 */
#include "proxy/hello.h"
#include "proxy/request.h"
#include "proxy/response.h"

#include <openssl/ssl.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define POST "POST http://a.org/ HTTP/1.1\r\n"
#define SENT "POST / HTTP/1.1\r\nHost: a.org\r\n"

/* Returns what the host would be sent, or else "bad" or "other". */
static const char *forward(const char *text, size_t piece, struct buf *out)
{
	static const struct addition addition = { "X-Key", "k", false };
	struct http_request request = { 0 };
	struct target target;
	request_reset(&request);
	ssize_t used = 1;
	for (const char *at = text; used > 0; at += used > 0 ? used : 0)
		used = request_read(&request, (struct span){ at, strnlen(at, piece) });
	const char *verdict = NULL;
	if (used < 0 || !request.is_done || request_find_target(&request, &target))
		verdict = "bad";
	else if (!request_is_for(&request, &target))
		verdict = "other";
	else
		verdict = request_write_head(&request, &target, &addition, out) ? "bad" : NULL;
	buf_printf(out, "%.*s", (int)request.body.size, request.body.size ? request.body.data : "");
	request_reset(&request);
	return verdict ? verdict : out->data;
}

static void a_request_is_written_afresh_or_refused(void **state)
{
	static const char *const cases[][2] = {
		{ "GET HTTPS://A.org.:443?q HTTP/1.0\nhost: a.ORG\nProxy-Connection: x\nx-key: "
		  "mine\n"
		  "Empty:\nUpgrade: h2c\nA: b\n c\n\nGET /next HTTP/1.1\r\n\r\n",
		  "GET /?q HTTP/1.0\r\nHost: a.org\r\nEmpty: \r\nA: b c\r\nX-Key: k\r\n\r\n" },
		{ POST "Content-Length: 02 \r\n\r\nabc",
		  SENT "X-Key: k\r\nContent-Length: 2\r\n\r\nab" },
		{ POST "Transfer-Encoding: Chunked\r\n\r\n01;x=y\r\na\r\n0\r\nHost: b.org\r\n\r\n",
		  SENT "X-Key: k\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n" },
		{ POST "X_HTTP_Method_Override: PUT\r\nx.forwarded_host: b.org\r\nX_Key: mine\r\n"
		       "Transfer_Encoding: chunked\r\nX_Keys: a\r\nX_Ke: b\r\n\r\n",
		  SENT "X_Keys: a\r\nX_Ke: b\r\nX-Key: k\r\n\r\n" },
		{ POST "Host: b.org\r\n\r\n", "other" },
		{ POST "Host: a.org\r\nHost: a.org:81\r\n\r\n", "other" },
		{ POST "Host : b.org\r\n\r\n", "bad" },
		{ POST "A: b\rHost: b.org\r\n\r\n", "bad" },
		{ POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "bad" },
		{ POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "bad" },
		{ POST "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", "bad" },
		{ "GET http://a.org/a\tb HTTP/1.1\r\n\r\n", "bad" },
		{ "GET http://b.org@a.org/ HTTP/1.1\r\n\r\n", "bad" },
		{ "GET ftp://a.org/ HTTP/1.1\r\n\r\n", "bad" },
		{ "GET http://a.org/\r\n\r\n", "bad" },
		{ "TRACE http://a.org/ HTTP/1.1\r\n\r\n", "bad" },
		{ "CONNECT a.org HTTP/1.1\r\n\r\n", "bad" },
	};
	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		for (size_t piece = 1; piece < 200; piece += piece) {
			AUTO_BUF struct buf out = { 0 };
			assert_string_equal(forward(cases[i][0], piece, &out), cases[i][1]);
		}
	}
}

static void a_head_has_a_bound(void **state)
{
	AUTO_BUF struct buf text = { 0 }, out = { 0 };
	(void)state;
	buf_printf(&text, POST "A: %0*d\r\n\r\n", PROXY_MAX_HEAD_BYTES, 0);
	assert_string_equal(forward(text.data, 4096, &out), "bad");
}

static void a_response_ends_where_http_says(void **state)
{
	static const char *const cases[][2] = {
		{ "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nabc",
		  "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\n"
		  "Content-Length: 2\r\n\r\nab" },
		{ "HTTP/1.1 304 Same\r\nContent-Length: 2\r\n\r\nab",
		  "HTTP/1.1 304 Same\r\nConnection: close\r\nContent-Length: 2\r\n\r\n" },
		{ "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\nraw",
		  "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n" },
		{ "HTTP/1.0 200 OK\r\n\r\nto the\nend",
		  "HTTP/1.0 200 OK\r\nConnection: close\r\n\r\nto the\nend" },
	};
	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		for (size_t piece = 1; piece < 200; piece += piece) {
			AUTO_BUF struct buf out = { 0 };
			struct http_response response;
			response_reset(&response, false, true);
			ssize_t used = 0;
			for (const char *at = cases[i][0];
			     (used = response_read(&response,
						   (struct span){ at, strnlen(at, piece) }, &out)) >
			     0;)
				at += used;
			assert_true(used == 0 && response_finish(&response));
			buf_append(&out, "", 1);
			assert_string_equal(out.data, cases[i][1]);
		}
	}
}

static void the_start_of_a_secret_is_held_back(void **state)
{
	(void)state;
	assert_int_equal(response_find_secret(span_of("x abab"), span_of("ababc")), 4);
	assert_int_equal(response_find_secret(span_of("x wxyz"), span_of("ababc")), 4);
	assert_int_equal(response_find_secret(span_of("abab\nx"), span_of("ababc")), 1);
	assert_int_equal(response_find_secret(span_of("abab\r\n"), span_of("ababc")), 0);
	assert_int_equal(response_find_secret(span_of("abababc x"), span_of("ababc")), -EPERM);
}

static void make_hello(const char *name, struct buf *out)
{
	SSL_CTX *context = SSL_CTX_new(TLS_client_method());
	SSL *ssl = SSL_new(context);
	BIO *sent = BIO_new(BIO_s_mem());
	SSL_set_bio(ssl, BIO_new(BIO_s_mem()), sent);
	assert_true(!name || SSL_set_tlsext_host_name(ssl, name));
	assert_int_equal(SSL_connect(ssl), -1);
	out->size = (size_t)BIO_read(sent, buf_reserve(out, HELLO_MAX_BYTES), HELLO_MAX_BYTES);
	SSL_free(ssl);
	SSL_CTX_free(context);
}

static void a_hello_gives_its_name_once_it_is_whole(void **state)
{
	AUTO_BUF struct buf named = { 0 }, bare = { 0 }, odd = { 0 }, split = { 0 };
	SSL_CTX *context = hello_context_new();
	struct host host;
	(void)state;
	make_hello("A.org", &named);
	make_hello(NULL, &bare);
	make_hello("a.org b.org", &odd);
	/* The same hello in two records, the first with 50 bytes. */
	size_t rest = named.size - 5 - 50;
	buf_append(&split, (char[]){ 0x16, 3, 1, 0, 50 }, 5);
	buf_append(&split, named.data + 5, 50);
	buf_append(&split, (char[]){ 0x16, 3, 1, (char)(rest >> 8), (char)rest }, 5);
	buf_append(&split, named.data + 5 + 50, rest);

	assert_int_equal(hello_read(context, (struct span){ split.data, split.size - 1 }, &host),
			 -EAGAIN);
	assert_int_equal(hello_read(context, buf_span(&split), &host), 0);
	assert_string_equal(host.name, "a.org");
	assert_int_equal(hello_read(context, buf_span(&bare), &host), 0);
	assert_string_equal(host.name, "");
	assert_int_equal(hello_read(context, buf_span(&odd), &host), -EBADMSG);
	assert_int_equal(hello_read(context, span_of(POST), &host), -EBADMSG);
	SSL_CTX_free(context);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_request_is_written_afresh_or_refused),
		cmocka_unit_test(a_head_has_a_bound),
		cmocka_unit_test(a_response_ends_where_http_says),
		cmocka_unit_test(the_start_of_a_secret_is_held_back),
		cmocka_unit_test(a_hello_gives_its_name_once_it_is_whole),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
