/* Whatever a snapshot's archive holds, a layer gets no device or set-id bit, and nothing escapes.
 */
#include "base/folder.h"
#include "base/scratch_unpack.h"
#include "tests/fuzz/tar_input.h"

#include <ftw.h>
#include <sys/stat.h>

static int check_entry(const char *path, const struct stat *info, int kind, struct FTW *at)
{
	bool is_known = at->level == 0;
	for (size_t i = 0; i < SCRATCH_FOLDER_COUNT; i++)
		is_known |= strcmp(path + at->base, scratch_names[i]) == 0;
	CHECK(at->level > 1 || (is_known && kind != FTW_F && kind != FTW_SL));
	CHECK(kind == FTW_NS || (!S_ISCHR(info->st_mode) && !S_ISBLK(info->st_mode) &&
				 !(info->st_mode & (S_ISUID | S_ISGID))));
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct trial trial = trial_begin(data, size);
	const struct scratch_unpacking how = {
		.layout = &(struct scratch_layout){ .base_fd = trial.top },
		.read = lend,
		.context = &trial.rest,
		.is_layer = true,
		.max_bytes = MIB
	};
	struct tree_error why = { 0 };
	int rc = scratch_unpack(&how, &why);
	CHECK((rc < 0) == (why.text[0] != '\0'));
	(void)nftw(trial.place, check_entry, 16, FTW_PHYS);
	trial_end(&trial);
	return 0;
}
