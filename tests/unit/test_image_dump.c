/* What the writer of an image does when a file with no name cannot be read. */
#include "zygote/image/dump.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void a_failed_seek_is_reported_and_not_taken_for_the_start(void **state)
{
	(void)state;
	AUTO_FREE struct survey *survey = calloc(1, sizeof *survey);
	AUTO_CLOSE int out = open("/dev/null", O_WRONLY | O_CLOEXEC);
	/* It can be read, but has no SEEK_DATA. */
	AUTO_CLOSE int file = open("/proc/self/comm", O_RDONLY | O_CLOEXEC);
	CHECK(survey && out >= 0 && file >= 0);
	survey->files[0] = (struct image_file){ .kind = IMAGE_FILE_DELETED,
						.path = (uint32_t)survey_add_text(survey, "gone"),
						.identity.size = 1 };
	survey->keys[0].fd = file;
	survey->footer.file_count = 1;
	assert_int_equal(dump_image(survey, out), -EINVAL);
	assert_string_equal(survey->why, "cannot read gone");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_failed_seek_is_reported_and_not_taken_for_the_start),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
