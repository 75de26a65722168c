/* Whatever an archive holds, it changes nothing beside its target, and after a failure not that. */
#include "base/folder.h"
#include "base/tar_unpack.h"
#include "protocol/files.h"
#include "protocol/path.h"
#include "tests/fuzz/tar_input.h"

#include <sys/stat.h>

static size_t count_entries(int dir_fd)
{
	AUTO_FOLDER DIR *folder = folder_open(dir_fd, ".");
	size_t count = 0;
	while (folder_next(folder))
		count++;
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *type;
	struct span path, rest = { (const char *)data, size };
	while (watch_event_take(&rest, &type, &path))
		CHECK(path_is_beneath(path));

	struct trial trial = trial_begin(data, size);
	const struct tar_unpacking how = {
		.read = lend, .context = &trial.rest, .mode_mask = ACCESSPERMS, .max_bytes = MIB
	};
	struct tree_error why = { 0 };
	int rc = tar_unpack(&(struct tree_place){ trial.top, "target", "stage" }, &how, &why);
	CHECK(count_entries(trial.top) == (rc == 0));
	trial_end(&trial);
	return 0;
}
