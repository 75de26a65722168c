/* poolmgr. Trusts the kernel's clock and /proc, and nothing that the sandbox says. */
#include "poolmgr/pool/one_process.h"

#include "base/clock.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define PEAK_KEY "\nVmHWM:"

static int send_signal(int pidfd, int number)
{
	return or_errno(syscall(SYS_pidfd_send_signal, pidfd, number, NULL, 0));
}

static int read_cpu_us(int channel_fd, int pidfd, uint64_t *ret)
{
	struct ucred maker;
	clockid_t clock;
	struct timespec used;
	if (getsockopt(channel_fd, SOL_SOCKET, SO_PEERCRED, &maker, &(socklen_t){ sizeof maker }) <
	    0)
		return -errno;
	/* If it is still there afterwards, the pid was not yet another's. */
	if (maker.pid <= 0 || clock_getcpuclockid(maker.pid, &clock) != 0 ||
	    clock_gettime(clock, &used) < 0 || send_signal(pidfd, 0) < 0)
		return -ESRCH;
	*ret = ((uint64_t)used.tv_sec * NS_PER_S + (uint64_t)used.tv_nsec) / NS_PER_US;
	return 0;
}

static int read_peak_bytes(int status_fd, uint64_t *ret)
{
	char text[4096];
	ssize_t size = pread(status_fd, text, sizeof text - 1, 0);
	if (size < 0)
		return -errno;
	text[size] = '\0';
	const char *line = strstr(text, PEAK_KEY);
	if (!line)
		return -ENOENT;
	*ret = strtoull(line + strlen(PEAK_KEY), NULL, 10) * KIB;
	return 0;
}

int one_process_read(const struct sandbox *sandbox, enum cgroup_counter counter, uint64_t *ret)
{
	if (sandbox->kept_counters & 1U << counter) {
		*ret = sandbox->counters[counter];
		return 0;
	}
	/* The process made its channel, and its /proc/PID/status has the place of the peak. */
	if (counter == CGROUP_CPU_US)
		return read_cpu_us(sandbox->fds[SANDBOX_AGENT], sandbox->fds[SANDBOX_PIDFD], ret);
	if (counter == CGROUP_PEAK_BYTES)
		return read_peak_bytes(sandbox->cgroup.fds[CGROUP_MEMORY_PEAK], ret);
	return -ENOENT;
}

void one_process_keep_counters(struct sandbox *sandbox)
{
	for (enum cgroup_counter counter = 0; counter < CGROUP_COUNTER_COUNT; counter++)
		if (one_process_read(sandbox, counter, &sandbox->counters[counter]) == 0)
			sandbox->kept_counters |= 1U << counter;
}

void one_process_set_stopped(struct sandbox *sandbox, bool stopped)
{
	if (stopped != sandbox->is_stopped)
		(void)send_signal(sandbox->fds[SANDBOX_PIDFD], stopped ? SIGSTOP : SIGCONT);
	sandbox->is_stopped = stopped;
}
