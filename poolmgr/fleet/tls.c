/* poolmgr, unprivileged. TLS 1.3 with an external pre-shared key. Trusts whoever holds that key. */
#include "poolmgr/fleet/tls.h"

#include <event2/bufferevent_ssl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>

static const unsigned char identity[] = "sandpool-fleet-1";
#define IDENTITY_BYTES (sizeof(identity) - 1)
#define CIPHER_NAME "TLS_AES_128_GCM_SHA256"
static const unsigned char cipher_id[] = { 0x13, 0x01 };

struct tls {
	SSL_CTX *context;
	unsigned char key[KEY_BYTES];
};

/* OpenSSL takes an external key in the form of a session to resume. */
static SSL_SESSION *make_session(SSL *ssl)
{
	const struct tls *tls = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
	const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, cipher_id);
	SSL_SESSION *session = SSL_SESSION_new();
	if (session && cipher && SSL_SESSION_set1_master_key(session, tls->key, KEY_BYTES) &&
	    SSL_SESSION_set_cipher(session, cipher) &&
	    SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
		return session;
	SSL_SESSION_free(session);
	return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *hash, const unsigned char **ret_identity,
		     size_t *ret_size, SSL_SESSION **ret_session)
{
	(void)hash;
	*ret_identity = identity;
	*ret_size = IDENTITY_BYTES;
	*ret_session = make_session(ssl);
	return *ret_session != NULL;
}

static int find_key(SSL *ssl, const unsigned char *offered, size_t size, SSL_SESSION **ret_session)
{
	bool is_ours = size == IDENTITY_BYTES && memcmp(offered, identity, size) == 0;
	*ret_session = is_ours ? make_session(ssl) : NULL;
	return *ret_session != NULL;
}

/* A server that lacks the key could otherwise ignore it and show a certificate. */
static int refuse_certificate(X509_STORE_CTX *store, void *argument)
{
	(void)argument;
	X509_STORE_CTX_set_error(store, X509_V_ERR_CERT_REJECTED);
	return 0;
}

struct tls *tls_new(void)
{
	struct tls *tls = calloc(1, sizeof(*tls));
	SSL_CTX *context = tls ? SSL_CTX_new(TLS_method()) : NULL;
	if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
	    !SSL_CTX_set_ciphersuites(context, CIPHER_NAME) ||
	    !SSL_CTX_set1_groups_list(context, "X25519") || !SSL_CTX_set_num_tickets(context, 0) ||
	    !SSL_CTX_set_app_data(context, tls)) {
		SSL_CTX_free(context);
		free(tls);
		return NULL;
	}
	SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_cert_verify_callback(context, refuse_certificate, NULL);
	SSL_CTX_set_psk_use_session_callback(context, offer_key);
	SSL_CTX_set_psk_find_session_callback(context, find_key);
	tls->context = context;
	return tls;
}

void tls_free(struct tls *tls)
{
	if (!tls)
		return;
	SSL_CTX_free(tls->context);
	free(tls);
}

void tls_set_key(struct tls *tls, const unsigned char key[KEY_BYTES])
{
	memcpy(tls->key, key, KEY_BYTES);
}

struct bufferevent *tls_wrap(struct tls *tls, struct event_base *base, int fd, enum tls_role role)
{
	AUTO_CLOSE int socket_fd = fd;
	int on = 1;
	if (setsockopt(socket_fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0)
		return NULL;
	SSL *ssl = SSL_new(tls->context);
	if (!ssl)
		return NULL;
	/* A server needs no such check: having no certificate, it can finish only with the key. */
	if (role == TLS_CLIENT)
		SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);

	/* It takes `ssl` whether or not it succeeds. */
	struct bufferevent *stream = bufferevent_openssl_socket_new(
		base, socket_fd, ssl,
		role == TLS_CLIENT ? BUFFEREVENT_SSL_CONNECTING : BUFFEREVENT_SSL_ACCEPTING,
		BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS);
	if (stream)
		(void)fd_move(&socket_fd);
	return stream;
}
