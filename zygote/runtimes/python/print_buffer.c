/*
 * A Python worker, with no more privilege than the code.
 *
 * A system call for each write makes a program that prints a great deal many times slower. An
 * ordinary buffer would put its output behind a child's, and lose it in a kill. This one is in use
 * only for a burst: some milliseconds in which a thread prints and computes, and does nothing else.
 *
 *   - Syscall user dispatch turns the thread's next system call, whatever it is, into a SIGSYS. The
 *     handler flushes, and lets the call run again. So no fork, write, dup2, sleep or exit can come
 *     before what was printed.
 *   - None begins while a child or another thread could run.
 *   - A timer ends a burst that makes no call.
 *   - If the worker dies in a burst, poolmgr reads the page.
 *
 * The handlers are in place only during a burst. To look at them takes a call, which ends it.
 */
#include "zygote/runtimes/python/print_buffer.h"

#include "base/io.h"
#include "protocol/channel.h"
#include "protocol/stdout_buffer.h"
#include "zygote/agent/calls.h"
#include "zygote/runtimes/python/other_writers.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <time.h>

/* One that is ignored by default, so that a late one does no harm. */
#define TIMER_SIGNAL SIGURG

enum {
	BURST_NS = 5000000,
	/* A burst costs about as much as this many writes, so one with fewer delays the next. */
	WORTHWHILE_WRITES = 128,
	MAX_DELAY_WRITES = 16384,
	AGENT_WAIT_US = 100000,
	LOOK_US = 100,
};

static struct {
	bool is_open;
	struct stdout_buffer *page; /* or NULL */
	ino_t pipe_inode;           /* of the job's standard output */
	size_t writes;              /* in this burst, or since the last */
	size_t delay_writes;

	atomic_bool in_burst;
	pthread_t thread;
	timer_t timer;
	volatile char selector;        /* the kernel reads it at each system call of `thread` */
	volatile sig_atomic_t is_busy; /* with the page: a handler must leave it alone */
	volatile sig_atomic_t is_due;  /* a handler has, so the burst is yet to be ended */
} state;

static void publish(uint64_t page_state)
{
	__atomic_store_n(&state.page->state, page_state, __ATOMIC_RELEASE);
}

/*
 * The pipe needs a page. If that is one too many, the kill must come while the bytes are still
 * poolmgr's to take, and not in the write.
 */
static void meet_memory_limit(void)
{
	void *page = mmap(NULL, sizeof *state.page, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	if (page != MAP_FAILED)
		(void)munmap(page, sizeof *state.page);
}

static void flush(void)
{
	size_t size = stdout_buffer_size(state.page->state);
	if (size == 0)
		return;
	/* The bytes stay poolmgr's to take for as long as the pipe is full. */
	struct pollfd pipe = { .fd = STDOUT_FILENO, .events = POLLOUT };
	(void)TEMP_FAILURE_RETRY(poll(&pipe, 1, -1));
	meet_memory_limit();
	publish(stdout_buffer_emptied(state.page->state));
	while (write(STDOUT_FILENO, state.page->data, size) < 0 &&
	       (errno == EINTR || errno == EAGAIN || errno == ENOMEM))
		(void)poll(&pipe, 1, -1);
}

static void delay_next_burst(void)
{
	state.delay_writes = min_u64(2 * state.delay_writes + WORTHWHILE_WRITES, MAX_DELAY_WRITES);
	state.writes = 0;
}

static int set_dispatch(bool is_on)
{
	return prctl(PR_SET_SYSCALL_USER_DISPATCH, is_on ? PR_SYS_DISPATCH_ON : PR_SYS_DISPATCH_OFF,
		     0L, 0L, is_on ? &state.selector : NULL);
}

/* On the burst's thread, perhaps in a handler. */
static void end_burst(void)
{
	state.is_busy = true;
	state.selector = SYSCALL_DISPATCH_FILTER_ALLOW;
	if (state.in_burst) {
		flush();
		(void)timer_delete(state.timer);
		(void)set_dispatch(false);
		(void)sigaction(TIMER_SIGNAL, &(struct sigaction){ 0 }, NULL);
		(void)sigaction(SIGSYS, &(struct sigaction){ 0 }, NULL);
		if (state.writes < WORTHWHILE_WRITES)
			delay_next_burst();
		else
			state.delay_writes = 0;
	}
	state.is_busy = state.is_due = false;
	state.in_burst = false;
}

#if defined(__x86_64__)
#define CAN_REPEAT_CALLS true
static void repeat_call(ucontext_t *context)
{
	context->uc_mcontext.gregs[REG_RIP] -= 2; /* the size of a `syscall` instruction */
}
#else
#define CAN_REPEAT_CALLS false
static void repeat_call(ucontext_t *context)
{
	(void)context;
}
#endif

static void on_signal(int number, siginfo_t *info, void *context)
{
	enum {
		CAUSE_DISPATCH = 2 /* SYS_USER_DISPATCH, which libc's headers lack */
	};
	int saved_errno = errno;
	if (pthread_equal(state.thread, pthread_self())) {
		state.selector = SYSCALL_DISPATCH_FILTER_ALLOW;
		state.is_due = true;
		if (!state.is_busy)
			end_burst();
	}
	if (number == SIGSYS && info->si_code == CAUSE_DISPATCH) {
		repeat_call(context);
	} else if (number == SIGSYS) { /* It was sent, and ends the process as it would have. */
		(void)sigaction(SIGSYS, &(struct sigaction){ 0 }, NULL);
		(void)raise(SIGSYS);
	}
	errno = saved_errno;
}

/* The code may use our two signals. And a call that is made while SIGSYS is blocked would kill. */
static bool has_signals_free(void)
{
	sigset_t blocked;
	if (pthread_sigmask(SIG_BLOCK, NULL, &blocked) != 0 || sigismember(&blocked, SIGSYS) ||
	    sigismember(&blocked, TIMER_SIGNAL))
		return false;
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;
		if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL &&
		    (number == SIGSYS || number == TIMER_SIGNAL ||
		     (action.sa_handler != SIG_IGN && sigismember(&action.sa_mask, SIGSYS))))
			return false;
	}
	return true;
}

/* Only a job that prints this much has it mapped, so no image or spare ever does. */
static bool fetch_page(void)
{
	struct sockaddr_un address;
	socklen_t size = calls_address(&address);
	const struct timeval wait = { .tv_usec = AGENT_WAIT_US };
	const uint32_t request[] = { 0, htole32(FRAME_STDOUT_BUFFER) };
	int fds[IO_MAX_FDS];
	size_t count = 0;
	AUTO_CLOSE int agent = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (setsockopt(agent, SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof wait) < 0 ||
	    setsockopt(agent, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof wait) < 0 ||
	    connect(agent, (struct sockaddr *)&address, size) < 0 ||
	    io_send_fds(agent, request, sizeof request, NULL, 0) < 0 ||
	    io_receive_fds(agent, &state.pipe_inode, sizeof state.pipe_inode, fds, &count) <= 0 ||
	    count != 1)
		return false;
	void *page = mmap(NULL, sizeof *state.page, PROT_READ | PROT_WRITE, MAP_SHARED, fds[0], 0);
	close(fds[0]);
	state.page = page == MAP_FAILED ? NULL : page;
	return state.page != NULL;
}

/* Output that the code has redirected is not poolmgr's to take. */
static bool writes_to_job_pipe(void)
{
	struct stat info;
	return fstat(STDOUT_FILENO, &info) == 0 && S_ISFIFO(info.st_mode) &&
	       info.st_ino == state.pipe_inode;
}

/* If not, the wait is left to an ordinary write, which lets other threads and handlers run. */
static bool has_room(void)
{
	return poll(&(struct pollfd){ .fd = STDOUT_FILENO, .events = POLLOUT }, 1, 0) > 0;
}

static bool begin_burst(void)
{
	struct sigevent expiry = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TIMER_SIGNAL };
	expiry._sigev_un._tid = gettid();
	if (!CAN_REPEAT_CALLS || set_dispatch(false) < 0 || other_writers_may_run() ||
	    !(state.page || fetch_page()) || !writes_to_job_pipe() || !has_room() ||
	    !has_signals_free() || timer_create(CLOCK_MONOTONIC, &expiry, &state.timer) < 0) {
		delay_next_burst();
		return false;
	}
	publish(stdout_buffer_emptied(state.page->state)); /* of what a dead worker left */
	state.thread = pthread_self();
	state.writes = 0;
	state.is_busy = true;
	state.in_burst = true;
	struct sigaction action = { .sa_sigaction = on_signal,
				    .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART };
	sigfillset(&action.sa_mask);
	if (sigaction(SIGSYS, &action, NULL) < 0 || sigaction(TIMER_SIGNAL, &action, NULL) < 0 ||
	    timer_settime(state.timer, 0, &(struct itimerspec){ .it_value.tv_nsec = BURST_NS },
			  NULL) < 0 ||
	    set_dispatch(true) < 0)
		end_burst();
	return state.in_burst;
}

/* Our own ends with the first sleep, and another thread's by its timer at the latest. */
static void await_burst_end(void)
{
	while (state.in_burst)
		usleep(LOOK_US);
}

bool print_buffer_is_in_burst(void)
{
	return state.in_burst;
}

/* Keeps this thread's burst from ending, if it has one. */
static bool hold_own_burst(void)
{
	if (!state.in_burst || !pthread_equal(state.thread, pthread_self()))
		return false;
	state.is_busy = true;
	state.is_busy = state.in_burst; /* It may have ended just before. */
	return state.is_busy;
}

bool print_buffer_take(struct span data)
{
	if (!hold_own_burst()) {
		await_burst_end();
		if (!state.is_open || data.size > STDOUT_BUFFER_BYTES ||
		    ++state.writes <= state.delay_writes || !begin_burst())
			return false;
	}
	if (stdout_buffer_size(state.page->state) + data.size > STDOUT_BUFFER_BYTES) {
		state.selector = SYSCALL_DISPATCH_FILTER_ALLOW;
		flush();
		if (data.size > STDOUT_BUFFER_BYTES || !has_room()) {
			end_burst();
			return false;
		}
	}
	memcpy(state.page->data + stdout_buffer_size(state.page->state), data.data, data.size);
	publish(state.page->state + data.size);
	state.writes++;
	atomic_signal_fence(memory_order_seq_cst);
	state.selector = SYSCALL_DISPATCH_FILTER_BLOCK;
	state.is_busy = false;
	if (state.is_due)
		end_burst();
	return true;
}

void print_buffer_open(void)
{
	state.is_open = true;
	state.writes = 0;
	state.delay_writes = WORTHWHILE_WRITES;
}

void print_buffer_close(void)
{
	if (hold_own_burst())
		end_burst();
	await_burst_end();
	if (state.page)
		(void)munmap(state.page, sizeof *state.page);
	state.page = NULL;
	state.is_open = false;
}

int print_buffer_init(void)
{
	return -pthread_atfork(await_burst_end, NULL, print_buffer_close);
}
