/* Trees through a tar, in a folder of the test's own. */
#include "base/folder.h"
#include "base/io.h"
#include "base/tar_pack.h"
#include "base/tar_unpack.h"
#include "protocol/files.h"
#include "tests/unit/archive_in_memory.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/stat.h>

#include <cmocka.h>

enum {
	END_MARK_BYTES = 1024
};

static char place[] = "/tmp/sandpool-test-XXXXXX";

static int unpack(struct span archive, uint64_t max_bytes)
{
	AUTO_CLOSE int target = tree_open_folder(AT_FDCWD, "target");
	const struct tar_unpacking how = {
		.read = lend, .context = &archive, .mode_mask = ACCESSPERMS, .max_bytes = max_bytes
	};
	struct tree_error why = { 0 };
	int rc = tar_unpack(&(struct tree_place){ target, "new", "stage" }, &how, &why);
	assert_true((rc < 0) == (why.text[0] != '\0'));
	assert_int_equal(chdir(place), 0);
	return rc;
}

static bool target_is_empty(void)
{
	AUTO_FOLDER DIR *target = folder_open(AT_FDCWD, "target");
	return !folder_next(target);
}

static void make_file(const char *path, size_t size)
{
	static const char zeroes[KIB];
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	assert_int_equal(io_write_all(fd, zeroes, size), 0);
}

static int set_up(void **state)
{
	static struct buf archive;
	memset(place + strlen(place) - 6, 'X', 6);
	if (!mkdtemp(place) || chdir(place) < 0 || mkdir("target", 0700) < 0 ||
	    mkdir("tree", 0700) < 0 || symlink("a", "tree/link") < 0)
		return -1;
	make_file("tree/a", 1);
	make_file("tree/z", KIB); /* which looks like an end mark */
	*state = &archive;
	return tar_pack("tree", true, append, &archive, &(struct tree_error){ 0 });
}

static int tear_down(void **state)
{
	AUTO_CLOSE int top = tree_open_folder(AT_FDCWD, "/tmp");
	buf_free(*state);
	return tree_remove(top, basename(place), &(struct tree_error){ 0 });
}

static void an_archive_that_is_cut_anywhere_leaves_nothing(void **state)
{
	const struct buf *archive = *state;
	for (size_t size = 0; size < archive->size - END_MARK_BYTES / 2; size += 64) {
		if (unpack((struct span){ archive->data, size }, UINT64_MAX) != -EBADMSG)
			fail_msg("%zu bytes of %zu were not refused", size, archive->size);
		assert_true(target_is_empty());
	}
	assert_int_equal(unpack(buf_span(archive), UINT64_MAX), 0);
	assert_int_equal(access("target/new/tree/link", R_OK), 0);
}

static void names_and_bytes_count_against_the_bound(void **state)
{
	uint64_t needed = 5 * TAR_NAME_BYTES + 1 + KIB;
	assert_int_equal(unpack(buf_span(*state), needed - 1), -EFBIG);
	assert_true(target_is_empty());
	assert_int_equal(unpack(buf_span(*state), needed + END_MARK_BYTES), 0);
}

static void only_a_stage_is_left_out_of_a_tree(void **state)
{
	static const char *const kept[] = { TREE_STAGE_PREFIX, TREE_STAGE_PREFIX "notes",
					    TREE_STAGE_PREFIX "0123456789abcdef.txt" };
	char stage[TREE_STAGE_NAME_BYTES];
	(void)state;
	assert_int_equal(tree_choose_stage(stage), 0);
	assert_true(tree_is_stage(stage));
	for (size_t i = 0; i < ARRAY_LEN(kept); i++)
		assert_false(tree_is_stage(kept[i]));
}

/* In a sticky folder, only its owner may replace a file. Each name has its turn at coming last. */
static void a_merge_that_cannot_replace_all_replaces_nothing(void **state)
{
	static const char *const names[] = { "target/a", "target/z" };
	enum {
		NOBODY = 65534
	};
	(void)state;
	if (geteuid() != 0) {
		print_message("it takes root to make another user's file\n");
		skip();
	}
	assert_int_equal(chmod("target", 01777) | chmod("tree", 0777), 0);
	AUTO_CLOSE int from = tree_open_folder(AT_FDCWD, "tree");
	AUTO_CLOSE int to = tree_open_folder(AT_FDCWD, "target");
	for (size_t own = 0; own < ARRAY_LEN(names); own++) {
		struct stat info;
		make_file(names[0], 0);
		make_file(names[1], 0);
		assert_int_equal(chown(names[own], NOBODY, 0) | chown(names[!own], 0, 0), 0);
		assert_int_equal(seteuid(NOBODY), 0);
		int rc = tree_merge(from, to, &(struct tree_error){ 0 });
		assert_int_equal(seteuid(0), 0);
		assert_int_equal(rc, -EPERM);
		assert_true(stat(names[own], &info) == 0 && info.st_size == 0);
		assert_int_equal(access("target/link", F_OK), -1);
	}
}

static int shrink_and_append(void *archive, struct span bytes)
{
	assert_int_equal(truncate("z", 0), 0);
	return append(archive, bytes);
}

static void what_a_failed_packing_wrote_is_not_an_archive(void **state)
{
	AUTO_BUF struct buf archive = { 0 };
	(void)state;
	assert_int_equal(truncate("tree/z", MIB), 0);
	assert_int_equal(
		tar_pack("tree", true, shrink_and_append, &archive, &(struct tree_error){ 0 }),
		-ESTALE);
	assert_int_equal(unpack(buf_span(&archive), UINT64_MAX), -EBADMSG);
}

static int refuse(void *unused, struct span bytes)
{
	(void)unused;
	(void)bytes;
	return -EPIPE;
}

static void packing_stops_when_its_writer_fails(void **state)
{
	(void)state;
	for (off_t size = 0; size <= (off_t)(1024 * GIB); size += (off_t)(1024 * GIB)) {
		assert_int_equal(truncate("tree/z", size), 0);
		assert_int_equal(tar_pack("tree", true, refuse, NULL, &(struct tree_error){ 0 }),
				 -EPIPE);
	}
}

static void a_watchs_events_are_checked(void **state)
{
	static const char whole[] = "\1a/b\0\6.";
	static const char *const bad[] = { "", "\1", "\7a", "\1/a", "\1../a", "\1a/../../b" };
	const char *type;
	struct span events = { whole, sizeof whole }, path;
	(void)state;
	assert_true(watch_event_take(&events, &type, &path) && span_is(path, "a/b"));
	assert_false(watch_event_take(&(struct span){ events.data, 2 }, &type, &path));
	assert_true(watch_event_take(&events, &type, &path) && events.size == 0);
	assert_string_equal(type, "overflow");
	for (size_t i = 0; i < ARRAY_LEN(bad); i++)
		assert_false(watch_event_take(&(struct span){ bad[i], strlen(bad[i]) + 1 }, &type,
					      &path));
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_FOLDER(an_archive_that_is_cut_anywhere_leaves_nothing),
		IN_FOLDER(names_and_bytes_count_against_the_bound),
		IN_FOLDER(what_a_failed_packing_wrote_is_not_an_archive),
		cmocka_unit_test(only_a_stage_is_left_out_of_a_tree),
		IN_FOLDER(a_merge_that_cannot_replace_all_replaces_nothing),
		IN_FOLDER(packing_stops_when_its_writer_fails),
		cmocka_unit_test(a_watchs_events_are_checked),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
