/* A snapshot's files through their archive, in a folder of the test's own. */
#include "base/folder.h"
#include "base/io.h"
#include "base/scratch_unpack.h"
#include "tests/unit/archive_in_memory.h"
#include "zygote/files/scratch_pack.h"

#include <archive.h>
#include <archive_entry.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/stat.h>

#include <cmocka.h>

enum {
	BLOCK_BYTES = 512,
	END_MARK_BYTES = 2 * BLOCK_BYTES,
};

static char place[] = "/tmp/sandpool-test-XXXXXX";
static struct tree_error why;

static void renew(const char *folder)
{
	AUTO_CLOSE int top = tree_open_folder(AT_FDCWD, place);
	(void)tree_remove(top, folder, &(struct tree_error){ 0 });
	assert_int_equal(mkdir(folder, 0700), 0);
}

static int unpack_as(struct span archive, bool is_layer, uint64_t max_bytes)
{
	renew("target");
	AUTO_CLOSE int target = tree_open_folder(AT_FDCWD, "target");
	const struct scratch_unpacking how = { &(struct scratch_layout){ .base_fd = target }, lend,
					       &archive, is_layer, max_bytes };
	why = (struct tree_error){ 0 };
	int rc = scratch_unpack(&how, &why);
	assert_true((rc < 0) == (why.text[0] != '\0'));
	assert_int_equal(chdir(place), 0);
	return rc;
}

static int unpack(struct span archive)
{
	return unpack_as(archive, false, UINT64_MAX);
}

static void make_source(void)
{
	renew("source");
	AUTO_CLOSE int source = tree_open_folder(AT_FDCWD, "source");
	for (size_t i = 0; i < SCRATCH_FOLDER_COUNT; i++)
		assert_int_equal(mkdirat(source, scratch_names[i], 0755), 0);
}

static struct scratch_summary pack(struct buf *archive, bool scans_for_holes)
{
	struct scratch_summary summary;
	AUTO_CLOSE int source = tree_open_folder(AT_FDCWD, "source");
	const struct scratch_packing how = { &(struct scratch_layout){ .base_fd = source }, append,
					     archive, scans_for_holes };
	assert_int_equal(scratch_pack(&how, &summary, &why), 0);
	return summary;
}

static void write_at(const char *path, off_t offset, const char *text)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	assert_int_equal(pwrite(fd, text, strlen(text), offset), strlen(text));
}

static void an_archive_that_is_cut_anywhere_is_refused(void **state)
{
	AUTO_BUF struct buf archive = { 0 };
	(void)state;
	make_source();
	write_at("source/work/file", 0, "text");
	write_at("source/home/sparse", MIB, "text");
	assert_int_equal(pack(&archive, false).entries, 2);
	assert_int_equal(unpack(buf_span(&archive)), 0);
	for (size_t size = 0; size < archive.size - END_MARK_BYTES; size += BLOCK_BYTES / 2)
		assert_int_equal(unpack((struct span){ archive.data, size }), -EBADMSG);
	archive.data[1] ^= 1;
	assert_int_equal(unpack(buf_span(&archive)), -EBADMSG);
	assert_non_null(strstr(why.text, "cut short, altered"));
}

static void holes_are_kept_however_they_are_found(void **state)
{
	(void)state;
	make_source();
	write_at("source/work/\xff", 0, "first");
	write_at("source/work/\xff", 2 * MIB, "last");
	write_at("source/work/void", 0, "");
	assert_int_equal(truncate("source/work/\xff", 3 * MIB), 0);
	assert_int_equal(truncate("source/work/void", MIB), 0);
	for (int scans = 0; scans < 2; scans++) {
		AUTO_BUF struct buf archive = { 0 };
		AUTO_BUF struct buf content = { 0 };
		struct stat info;
		assert_in_range(pack(&archive, scans).content_bytes, 9, 128 * KIB);
		assert_int_equal(unpack(buf_span(&archive)), 0);
		assert_int_equal(io_read_file(AT_FDCWD, "target/work/\xff", 4 * MIB, &content), 0);
		assert_int_equal(content.size, 3 * MIB);
		assert_string_equal(content.data, "first");
		assert_string_equal(content.data + 2 * MIB, "last");
		assert_int_equal(stat("target/work/void", &info), 0);
		assert_int_equal(info.st_size, MIB);
		assert_int_equal(info.st_blocks, 0);
	}
}

struct forged {
	const char *path;
	mode_t mode;
	const char *symlink, *hard_link, *xattr;
};

static la_ssize_t on_write(struct archive *archive, void *out, const void *data, size_t size)
{
	(void)archive;
	buf_append(out, data, size);
	return (la_ssize_t)size;
}

static void add(struct archive *archive, struct forged forged)
{
	struct archive_entry *entry = archive_entry_new();
	archive_entry_set_pathname(entry, forged.path);
	archive_entry_set_mode(entry, forged.mode);
	archive_entry_set_size(entry, 0);
	if (forged.symlink)
		archive_entry_set_symlink(entry, forged.symlink);
	if (forged.hard_link)
		archive_entry_set_hardlink(entry, forged.hard_link);
	if (forged.xattr)
		archive_entry_xattr_add_entry(entry, forged.xattr, "y", 1);
	assert_int_equal(archive_write_header(archive, entry), ARCHIVE_OK);
	archive_entry_free(entry);
}

#define FOLDER (S_IFDIR | 0755)
#define FILE_ (S_IFREG | 0644)

/* It is put in "tmp", beside a file, and a link that leads out to the folder "outside". */
static int unpack_with(struct forged forged, bool is_layer, uint64_t max_bytes)
{
	const struct forged entries[] = {
		{ .path = "work", .mode = FOLDER },
		{ .path = "work/file", .mode = FILE_ },
		{ .path = "tmp", .mode = FOLDER },
		{ .path = "tmp/file", .mode = FILE_ },
		{ .path = "tmp/out", .mode = S_IFLNK | 0777, .symlink = "../../outside" },
		forged,
		{ .path = "shm", .mode = FOLDER },
		{ .path = "home", .mode = FOLDER },
		{ .path = "end", .mode = FILE_ },
	};
	AUTO_BUF struct buf bytes = { 0 };
	struct archive *archive = archive_write_new();
	archive_write_set_format_pax(archive);
	archive_write_open(archive, &bytes, NULL, on_write, NULL);
	for (size_t i = 0; i < ARRAY_LEN(entries); i++)
		add(archive, entries[i]);
	archive_write_free(archive);
	return unpack_as(buf_span(&bytes), is_layer, max_bytes);
}

static void assert_outside_is_untouched(void)
{
	struct stat info;
	AUTO_FOLDER DIR *outside = folder_open(AT_FDCWD, "outside");
	assert_string_equal(folder_next(outside)->d_name, "secret");
	assert_null(folder_next(outside));
	assert_int_equal(stat("outside/secret", &info), 0);
	assert_int_equal(info.st_nlink, 1);
	assert_int_equal(stat("outside", &info), 0);
	assert_int_equal(info.st_mode, S_IFDIR | 0700);
}

static void a_forged_archive_reaches_nothing_outside(void **state)
{
	static const struct forged refused[] = {
		{ .path = "tmp/out/new", .mode = FILE_ },
		{ .path = "tmp/../../outside/new", .mode = FILE_ },
		{ .path = "tmp/..", .mode = FOLDER },
		{ .path = "tmp/.", .mode = FOLDER },
		{ .path = "tmp//new", .mode = FILE_ },
		{ .path = "/shm", .mode = FOLDER },
		{ .path = "work/late", .mode = FILE_ },
		{ .path = "etc", .mode = FOLDER },
		{ .path = "end", .mode = FILE_ },
		{ .path = "tmp/null", .mode = S_IFCHR | 0666 },
		{ .path = "tmp/new", .mode = FILE_, .hard_link = "tmp/out/secret" },
		{ .path = "tmp/new", .mode = FILE_, .hard_link = "tmp/../../outside/secret" },
		{ .path = "tmp/new", .mode = FILE_, .hard_link = "work/file" },
		{ .path = "tmp/new", .mode = FILE_, .hard_link = "tmp/absent" },
		{ .path = "tmp/new", .mode = FILE_, .xattr = "trusted.overlay.opaque" },
		{ .path = "tmp/new", .mode = FILE_, .xattr = "security.capability" },
	};
	static const struct forged taken[] = {
		{ .path = "tmp/new", .mode = FILE_, .hard_link = "tmp/file" },
		{ .path = "tmp/new", .mode = FILE_, .hard_link = "tmp/out" },
		{ .path = "tmp/out", .mode = FOLDER },
		{ .path = "tmp/out", .mode = FILE_ },
	};
	(void)state;
	renew("outside");
	write_at("outside/secret", 0, "secret");
	for (size_t i = 0; i < ARRAY_LEN(refused); i++) {
		assert_int_equal(unpack_with(refused[i], false, UINT64_MAX), -EBADMSG);
		assert_outside_is_untouched();
	}
	for (size_t i = 0; i < ARRAY_LEN(taken); i++) {
		assert_int_equal(unpack_with(taken[i], false, UINT64_MAX), 0);
		assert_outside_is_untouched();
	}
}

static void a_layer_takes_nothing_that_an_overlay_would_act_on(void **state)
{
	const struct forged plain = { .path = "tmp/new", .mode = FILE_ };
	const struct forged set_id = { .path = "tmp/new", .mode = FILE_ | S_ISUID };
	const struct forged opaque = { "tmp/new", FOLDER, .xattr = "user.overlay.opaque" };
	(void)state;
	assert_int_equal(unpack_with(set_id, false, UINT64_MAX), 0);
	assert_int_equal(unpack_with(set_id, true, UINT64_MAX), -ENOTSUP);
	assert_int_equal(unpack_with(opaque, true, UINT64_MAX), -ENOTSUP);
	assert_non_null(strstr(why.text, "an overlay's attribute"));
	assert_int_equal(unpack_with(plain, true, 32 * KIB), 0);
	assert_int_equal(unpack_with(plain, true, 32 * KIB - 1), -EFBIG);
}

static int set_up(void **state)
{
	(void)state;
	umask(0);
	return mkdtemp(place) ? chdir(place) : -1;
}

static int tear_down(void **state)
{
	(void)state;
	AUTO_CLOSE int root = tree_open_folder(AT_FDCWD, "/");
	return tree_remove(root, place, &why);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_archive_that_is_cut_anywhere_is_refused),
		cmocka_unit_test(holes_are_kept_however_they_are_found),
		cmocka_unit_test(a_forged_archive_reaches_nothing_outside),
		cmocka_unit_test(a_layer_takes_nothing_that_an_overlay_would_act_on),
	};
	return cmocka_run_group_tests(tests, set_up, tear_down);
}
