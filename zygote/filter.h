/*
 * A zygote, as it starts. The seccomp policy, compiled once by libseccomp into three programs.
 * The kernel runs all that are loaded and takes the strictest answer. The first two are loaded once
 * for each pool and inherited, so a sandbox pays only for loading the short third one.
 */
#pragma once

#include "base/bytes.h"

enum filter {
	FILTER_ALLOWLIST, /* what code may call, and what building a cell takes; else ENOSYS */
	FILTER_ARGUMENTS, /* the refused forms of calls that are allowed */
	FILTER_LOCK,      /* takes away what building a cell took */
};

/* Appends the BPF program to `out`. Returns -errno. */
int filter_compile(enum filter filter, struct buf *out);

/* The policy, as names joined by spaces. A name that this architecture lacks is passed over. */
extern const char filter_allowed_calls[];
extern const char filter_builder_calls[];
extern const char filter_refused_calls[];
extern const char filter_ignored_calls[];
