/* Pure. Trusts none of its input. */
#include "clients/http/semver.h"

#include "base/bytes.h"

enum {
	PARTS = 3,
	MAX_DIGITS = 9
};

/* The first `count` parts of a version; the rest were wildcards, or left out. */
struct partial {
	unsigned long parts[PARTS];
	size_t count;
};

static void skip_spaces(const char **cursor)
{
	*cursor += strspn(*cursor, " ");
}

static bool take_word(const char **cursor, const char *word)
{
	if (strncmp(*cursor, word, strlen(word)) != 0)
		return false;
	*cursor += strlen(word);
	return true;
}

static bool take_partial(const char **cursor, struct partial *ret)
{
	*ret = (struct partial){ 0 };
	skip_spaces(cursor);
	(void)take_word(cursor, "v");
	for (size_t i = 0; i < PARTS && (i == 0 || take_word(cursor, ".")); i++) {
		if (take_word(cursor, "*") || take_word(cursor, "x") || take_word(cursor, "X"))
			continue;
		size_t digits = strspn(*cursor, "0123456789");
		if (digits == 0 || digits > MAX_DIGITS)
			return false;
		if (ret->count == i)
			ret->parts[ret->count++] = strtoul(*cursor, NULL, 10);
		*cursor += digits;
	}
	return **cursor == '\0' || **cursor == ' ' || **cursor == '|';
}

/* Orders two versions by their first `count` parts. */
static int compare(const struct partial *a, const struct partial *b, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (a->parts[i] != b->parts[i])
			return a->parts[i] < b->parts[i] ? -1 : 1;
	return 0;
}

static bool holds(const char *sign, const struct partial *version, const struct partial *bound)
{
	int order = compare(version, bound, bound->count);
	if (*sign == '~' || *sign == '^') {
		/* "~" fixes the first two parts, and "^" those up to the first that is not 0. */
		size_t fixed = *sign == '~' ? 2 : 1;
		while (*sign == '^' && fixed < PARTS && bound->parts[fixed - 1] == 0)
			fixed++;
		return order >= 0 && compare(version, bound, min_u64(fixed, bound->count)) == 0;
	}
	if (order == 0)
		return *sign == '\0' || strchr(sign, '=');
	return *sign == (order < 0 ? '<' : '>');
}

/* Reads one comparison, or one "A - B", and clears *satisfied if `version` is outside it. */
static bool take_comparison(const char **cursor, const struct partial *version, bool *satisfied)
{
	static const char *const signs[] = { ">=", "<=", ">", "<", "=", "~", "^", "" };
	const char *const *sign = signs;
	while (!take_word(cursor, *sign))
		sign++;

	struct partial bound;
	if (!take_partial(cursor, &bound))
		return false;
	if (**sign != '\0' || !take_word(cursor, " - ")) {
		*satisfied &= holds(*sign, version, &bound);
		return true;
	}
	*satisfied &= holds(">=", version, &bound);
	if (!take_partial(cursor, &bound))
		return false;
	*satisfied &= holds("<=", version, &bound);
	return true;
}

bool semver_satisfies(const char *version, const char *selector)
{
	struct partial exact;
	if (!take_partial(&version, &exact) || exact.count != PARTS)
		return false;

	bool earlier = false;
	bool current = true;
	for (skip_spaces(&selector); *selector; skip_spaces(&selector)) {
		if (take_word(&selector, "||")) {
			earlier |= current;
			current = true;
		} else if (!take_comparison(&selector, &exact, &current)) {
			return false;
		}
	}
	return earlier || current;
}
