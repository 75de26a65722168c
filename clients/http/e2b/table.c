/* sandpool http, unprivileged. An id that a client presents may be a guess. */
#include "clients/http/e2b/table.h"

#include "base/clock.h"

#include <openssl/crypto.h>

/* About ten times what it takes to try a signature: for each try, and each byte of its path. */
#define TRY_NS UINT64_C(10000)
#define TRY_BYTE_NS UINT64_C(20)
#define SCAN_BURST_NS (5 * NS_PER_S)

enum {
	/* Each key has its own bound, so that none can make the server forget another's. */
	MAX_FOR_KEY = 16384,
	BUCKET_DIGITS = 3,
};

void e2b_table_init(struct e2b_table *table)
{
	memset(table, 0, sizeof *table);
	TAILQ_INIT(&table->all);
}

static void drop(struct e2b_table *table, struct e2b_known *known)
{
	LIST_REMOVE(known, in_bucket);
	TAILQ_REMOVE(&table->all, known, in_all);
	table->count--;
	e2b_sandbox_free(known->sandbox);
	buf_free(&known->key);
	free(known);
}

void e2b_table_free(struct e2b_table *table)
{
	for (struct e2b_known *at = TAILQ_FIRST(&table->all), *next; at; at = next) {
		next = TAILQ_NEXT(at, in_all);
		drop(table, at);
	}
}

/* By the last digits, which no tenant can choose. */
static size_t bucket_of(const char *id)
{
	char digits[BUCKET_DIGITS + 1] = "";
	memcpy(digits, id + E2B_ID_DIGITS - BUCKET_DIGITS, BUCKET_DIGITS);
	return strtoul(digits, NULL, 16) % E2B_TABLE_BUCKETS;
}

struct e2b_known *e2b_table_find(const struct e2b_table *table, struct span id)
{
	if (!e2b_token_is_id(id))
		return NULL;
	struct e2b_known *each;
	LIST_FOREACH(each, &table->buckets[bucket_of(id.data)], in_bucket)
		if (CRYPTO_memcmp(each->sandbox->id, id.data, id.size) == 0)
			break;
	return each;
}

static bool has_signed(const struct e2b_known *known, const struct e2b_grant *grant,
		       struct span signature)
{
	return e2b_token_has_signed(buf_span(&known->sandbox->tokens[E2B_ACCESS]), grant,
				    signature);
}

int e2b_table_find_signer(struct e2b_table *table, struct span id, const struct e2b_grant *grant,
			  struct span signature, uint64_t now_ns, const struct e2b_known **ret)
{
	const struct e2b_known *each;
	if (id.size > 0) {
		each = e2b_table_find(table, id);
		*ret = each && has_signed(each, grant, signature) ? each : NULL;
		return 0;
	}
	if (table->next_scan_ns > now_ns + SCAN_BURST_NS)
		return -EBUSY;
	table->next_scan_ns = max_u64(table->next_scan_ns, now_ns);
	TAILQ_FOREACH_REVERSE(each, &table->all, e2b_knowns, in_all) {
		table->next_scan_ns += TRY_NS + TRY_BYTE_NS * grant->path.size;
		if (has_signed(each, grant, signature))
			break;
	}
	*ret = each;
	return 0;
}

void e2b_table_forget(struct e2b_table *table, struct span id)
{
	struct e2b_known *known = e2b_table_find(table, id);
	if (known)
		drop(table, known);
}

/* Nobody tells us when a lease ends, so it stays until its room is needed. */
static void make_room(struct e2b_table *table, const struct e2b_known *added)
{
	size_t count = 0;
	struct e2b_known *each, *spare = NULL;
	double now = e2b_now();
	if (table->count <= MAX_FOR_KEY)
		return;
	TAILQ_FOREACH(each, &table->all, in_all) {
		if (each == added || each->has_key != added->has_key ||
		    !span_equal(buf_span(&each->key), buf_span(&added->key)))
			continue;
		count++;
		if (!spare || (each->sandbox->ends < now && spare->sandbox->ends >= now))
			spare = each;
	}
	if (count >= MAX_FOR_KEY)
		drop(table, spare);
}

static int set_key(struct e2b_known *known, struct span key)
{
	if (key.size > 0)
		buf_append(&known->key, key.data, key.size);
	known->has_key = true;
	if (known->key.failed)
		return -ENOMEM;
	return known->sandbox->tokens[E2B_ACCESS].size > 0 ? 0
							   : e2b_sandbox_seal(known->sandbox, key);
}

void e2b_table_note(struct e2b_table *table, const struct e2b_sandbox *sandbox,
		    const struct span *key)
{
	struct e2b_known *old = e2b_table_find(table, span_of(sandbox->id));
	struct e2b_known *known = calloc(1, sizeof *known);
	struct e2b_sandbox *copy = known ? e2b_sandbox_copy(sandbox) : NULL;
	if (!copy) {
		free(known);
		return;
	}
	*known = (struct e2b_known){ .sandbox = copy, .noted_ns = clock_now_ns() };
	LIST_INSERT_HEAD(&table->buckets[bucket_of(copy->id)], known, in_bucket);
	TAILQ_INSERT_TAIL(&table->all, known, in_all);
	table->count++;
	int rc = 0;
	if (key || (old && old->has_key))
		rc = set_key(known, key ? *key : buf_span(&old->key));
	if (old)
		drop(table, old);
	if (rc < 0)
		drop(table, known);
	else if (!old)
		make_room(table, known);
}
