/* The agent and a Python worker, confined like the code. A failure leaves the mask as it is. */
#include "zygote/agent/cores.h"

#include "base/bytes.h"

void cores_note(struct cores *ret)
{
	if (sched_getaffinity(0, sizeof ret->allowed, &ret->allowed) < 0)
		CPU_ZERO(&ret->allowed);
}

void cores_narrow(struct cores *cores, pid_t other, uint64_t millicpus)
{
	uint64_t wanted = max_u64((millicpus + 999) / 1000, CORES_FEWEST);
	if ((uint64_t)CPU_COUNT(&cores->allowed) <= wanted)
		return;

	cpu_set_t kept;
	CPU_ZERO(&kept);
	/* Groups of eight mostly share a cache. */
	size_t core = (size_t)sched_getcpu() / CORES_FEWEST * CORES_FEWEST;
	for (; wanted > 0; core++) {
		core %= CPU_SETSIZE;
		if (CPU_ISSET(core, &cores->allowed)) {
			CPU_SET(core, &kept);
			wanted--;
		}
	}
	(void)sched_setaffinity(0, sizeof kept, &kept);
	if (other != 0)
		(void)sched_setaffinity(other, sizeof kept, &kept);
	CPU_ZERO(&cores->allowed);
}
