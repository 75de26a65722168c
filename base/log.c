/* Any process. One escaped line on standard error for each call, whatever the arguments hold. */
#include "base/log.h"

#include "base/io.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

enum {
	MAX_MESSAGE_BYTES = 2048
};

static const char *log_name = "sandpool";
static bool only_errors;

void log_set_name(const char *name)
{
	log_name = name;
}

void log_only_errors(void)
{
	only_errors = true;
}

PRINTF_LIKE(2, 0) static void log_line(const char *level, const char *format, va_list args)
{
	int saved = errno;
	char message[MAX_MESSAGE_BYTES];
	(void)vsnprintf(message, sizeof message, format, args);

	AUTO_BUF struct buf line = { 0 };
	buf_printf(&line, "%s: %s", log_name, level);
	text_append_printable(&line, span_of(message), false);
	buf_append(&line, "\n", 1);
	(void)io_write_all(STDERR_FILENO, line.data, line.size);
	errno = saved;
}

void log_info(const char *format, ...)
{
	if (only_errors)
		return;
	va_list args;
	va_start(args, format);
	log_line("", format, args);
	va_end(args);
}

void log_warning(const char *format, ...)
{
	if (only_errors)
		return;
	va_list args;
	va_start(args, format);
	log_line("warning: ", format, args);
	va_end(args);
}

void log_error(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	log_line("error: ", format, args);
	va_end(args);
}

void check_failed(const char *condition, const char *file, int line)
{
	log_error("%s:%d: broken invariant: %s", file, line, condition);
	abort();
}
