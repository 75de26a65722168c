/* Any process. One escaped line on standard error for each call, whatever the arguments hold. */
#pragma once

#include "base/util.h"

/* The word that starts each line. The string must outlive the process's logging. */
void log_set_name(const char *name);
/* For a private daemon, whose standard error is its client's. */
void log_only_errors(void);
void log_info(const char *format, ...) PRINTF_LIKE(1, 2);
void log_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void log_error(const char *format, ...) PRINTF_LIKE(1, 2);
