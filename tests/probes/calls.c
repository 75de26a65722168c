/*
 * Runs in a sandbox. Prints the loaded filter's answer to every call number, making none of the
 * calls: a filter of its own catches what the sandbox's lets through, and answers PASSED instead.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	MARK = 0x5eccf00d,
	PASSED = 4000,
	LAST_NUMBER = 1023
};

static void *answer(void *listener)
{
	for (;;) {
		struct seccomp_notif call = { 0 };
		if (ioctl(*(int *)listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0)
			ioctl(*(int *)listener, SECCOMP_IOCTL_NOTIF_SEND,
			      &(struct seccomp_notif_resp){ .id = call.id, .error = -PASSED });
	}
	return NULL;
}

static int probe_all(void)
{
	struct sock_filter program[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[5])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	static int listener;
	listener =
		(int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
			     &(struct sock_fprog){ sizeof program / sizeof *program, program });
	pthread_t thread;
	if (listener < 0 || pthread_create(&thread, NULL, answer, &listener) != 0)
		return 1;

	for (long number = 0; number <= LAST_NUMBER; number++) {
#ifdef __x86_64__
		if (number == 335 ||
		    number == 336) /* uprobe trampolines, which no filter is shown */
			continue;
#endif
		errno = 0;
		syscall(number, 0L, 0L, 0L, 0L, 0L, (long)MARK);
		printf("%ld %d\n", number, errno);
	}
	return 0;
}

int main(int argc, char **argv)
{
	if (argc == 1)
		return probe_all();
#ifdef __x86_64__
	long result = 20; /* getpid */
	if (strcmp(argv[1], "i386") == 0)
		__asm__ volatile("int $0x80" : "+a"(result));
	else
		syscall(0x40000000 | SYS_getpid);
#else
	(void)argv;
#endif
	return 0;
}
