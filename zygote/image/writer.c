/*
 * A Python worker and its fork, the writer, both confined like the code. The fork is a still copy
 * with one thread, and it is that which the image holds.
 */
#include "zygote/image/writer.h"

#include "base/folder.h"
#include "base/io.h"
#include "base/text.h"
#include "zygote/agent/job_mark.h"
#include "zygote/image/anonymous.h"
#include "zygote/image/dump.h"
#include "zygote/image/loader.h"
#include "zygote/image/machine.h"
#include "zygote/image/state.h"
#include "zygote/image/vdso.h"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucontext.h>

static ucontext_t saved_context;
static const struct image_handoff *volatile arrived;
static uint32_t past_pids[IMAGE_PAST_PIDS];

/* The restorer calls this, on the stack below the saved frames. */
static void enter(const struct image_handoff *handoff)
{
	anonymous_begin(handoff);
	state_restore();
	arrived = handoff;
	(void)setcontext(&saved_context);
	_exit(EXIT_FAILURE);
}

/* Another thread may have opened some since the plan was made. */
static int note_descriptors(struct writer_plan *plan, struct survey *survey)
{
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		(void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	AUTO_FOLDER DIR *folder = folder_open(AT_FDCWD, "/proc/self/fd");
	if (!folder)
		return survey_fail(survey, -errno, "list its descriptors", "");
	survey->footer.free_fd = IMAGE_REPORT_FD + 1;
	for (const struct dirent *entry; (entry = folder_next(folder));) {
		long fd = strtol(entry->d_name, NULL, 10);
		if (fd >= IMAGE_MAX_DESCRIPTORS - IMAGE_FD_COUNT)
			return survey_fail(survey, -EMFILE, "keep the descriptor ", entry->d_name);
		plan->was_open[fd] = fd != dirfd(folder);
		survey->footer.free_fd =
			(uint32_t)max_u64(survey->footer.free_fd, (uint64_t)fd + 1);
	}
	return 0;
}

static int note_vdso(struct survey *survey)
{
	uint64_t *calls = survey->footer.calls;
	vdso_find_calls(getauxval(AT_SYSINFO_EHDR), calls);
	for (size_t i = 0; i < IMAGE_CALL_COUNT; i++)
		for (size_t k = 0; k < IMAGE_CALL_COUNT; k++)
			if (calls[k] > calls[i] && calls[k] - calls[i] < IMAGE_JUMP_BYTES)
				return survey_fail(survey, -ENOTSUP, "redirect this kernel's vDSO",
						   "");
	return 0;
}

static int describe(struct writer_plan *plan, struct survey *survey)
{
	int rc = note_descriptors(plan, survey); /* first: nothing after it allocates */
	if (rc >= 0)
		rc = survey_fail(survey, anonymous_redirect(), "redirect libc's calls", "");
	if (rc >= 0)
		rc = survey_add_text(survey, plan->order->interpreter);
	for (size_t i = 0; rc >= 0 && i < plan->unnamed_count; i++)
		rc = survey_add_descriptor(survey, plan->unnamed_fds[i]);
	const struct span links = plan->links;
	for (size_t at = 0; rc >= 0 && at < links.size; at += strlen(links.data + at) + 1)
		rc = survey_add_link(survey, links.data + at);
	if (rc >= 0)
		rc = survey_add_dependency(survey, plan->order->interpreter);
	if (rc >= 0)
		rc = survey_mappings(survey);
	const struct span paths = plan->dependencies;
	for (size_t at = 0; rc >= 0 && at < paths.size; at += strlen(paths.data + at) + 1)
		rc = survey_add_dependency(survey, paths.data + at);
	if (rc >= 0)
		rc = survey_process(survey);
	return rc < 0 ? rc : note_vdso(survey);
}

/* A function of its own, so that it changes nothing in the frames that the image returns to. */
__attribute__((noinline)) static _Noreturn void write_image(struct writer_plan *plan,
							    struct survey *survey)
{
	struct image_footer *footer = &survey->footer;
	job_mark_set_oom_score(0, OOM_SCORE_PROGRAM);
	state_note_umask();
	memmove(past_pids + 1, past_pids, sizeof past_pids - sizeof *past_pids);
	past_pids[0] = (uint32_t)getppid();
	memcpy(footer->past_pids, past_pids, sizeof past_pids);
	footer->machine = MACHINE;
	machine_describe(footer->cpu);
	footer->allowance_bytes = plan->order->allowance_bytes;
	footer->thread_pointer = machine_thread_pointer();
	footer->stack_pointer = (uintptr_t)__builtin_frame_address(0);
	footer->entry = (uintptr_t)enter;

	int rc = describe(plan, survey);
	if (rc >= 0) {
		loader_find_slots(survey);
		rc = dump_image(survey, plan->out_fd);
	}
	survey->error = rc;
	_exit(EXIT_SUCCESS);
}

static int explain(struct writer_plan *plan, int rc, const char *text)
{
	(void)text_format(plan->why, sizeof plan->why, "%s: %s", text, strerror(-rc));
	return rc;
}

/* The code may ignore SIGCHLD, or reap in another thread, so the outcome is not in the status. */
static int await_writer(struct writer_plan *plan, const struct survey *survey, pid_t writer)
{
	int status = 0;
	(void)TEMP_FAILURE_RETRY(waitpid(writer, &status, 0));
	if (survey->error <= 0)
		return survey->error < 0 ? explain(plan, survey->error, survey->why) : 0;
	bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
	return explain(plan, was_killed ? -ENOMEM : -EFAULT,
		       "the copy that writes its memory died");
}

int writer_run(struct writer_plan *plan)
{
	loader_rest_openmp();
	int rc = state_note();
	if (rc == 0)
		rc = anonymous_prepare();
	if (rc < 0)
		return explain(plan, rc, "cannot describe its main thread");
	struct survey *survey = mmap(NULL, sizeof *survey, PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (survey == MAP_FAILED)
		return explain(plan, -errno, "cannot make room for the image's tables");
	survey->error = 1;

	pid_t writer = fork();
	if (writer == 0) {
		arrived = NULL;
		(void)getcontext(&saved_context);
		if (!arrived)
			write_image(plan, survey);
		plan->handoff = arrived;
		return 0;
	}
	rc = writer < 0 ? explain(plan, -errno, "cannot start a process to write its memory")
			: await_writer(plan, survey, writer);
	(void)munmap(survey, sizeof *survey);
	return rc;
}
