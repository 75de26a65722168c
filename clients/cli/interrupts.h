/* The command line. Turns Ctrl-C, SIGTERM and SIGHUP into a descriptor that a wait can watch. */
#pragma once

/*
 * Returns that descriptor, or -errno, and ignores SIGPIPE. A signal that comes a second time
 * before interrupts_rearm ends the process, so that nothing can make it unstoppable.
 */
int interrupts_watch(void);
/* The number of a signal that has come, or 0. */
int interrupts_take(void);
void interrupts_rearm(void);
