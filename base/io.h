/* Any process. Whole reads and writes, and descriptor passing. All return -errno on failure. */
#pragma once

#include "base/bytes.h"

#include <sys/types.h>

enum {
	IO_MAX_FDS = 24
};

/* These two block. A read that meets the end early is -EPIPE. */
int io_write_all(int fd, const void *data, size_t size);
int io_read_all(int fd, void *data, size_t size);
/* Appends the rest of `fd`, with an uncounted NUL after it. More than `max_bytes` is -EFBIG. */
int io_read_to_end(int fd, size_t max_bytes, struct buf *out);
int io_read_file(int dir_fd, const char *path, size_t max_bytes, struct buf *out);
/* Drains a non-blocking `fd`, and keeps the last `max_bytes`. 0 at its end, or -EAGAIN. */
int io_read_tail(int fd, size_t max_bytes, struct buf *tail);
/* One write to a file that exists, as procfs and cgroupfs want. */
int io_write_setting(int dir_fd, const char *path, const char *text);
int io_set_nonblocking(int fd, bool nonblocking);
/* Puts each from[i] at to[i], open across exec, and closes every other descriptor. `to` ascends. */
int io_keep_only(int *from, const int *to, size_t count);

/* Sends one datagram with copies of `fds`. */
int io_send_fds(int socket_fd, const void *data, size_t size, const int *fds, size_t fd_count);
/*
 * Receives one datagram and returns its size; 0 is the end. The caller owns the *ret_fd_count
 * descriptors. If some did not fit in the descriptor table, it gets none.
 */
ssize_t io_receive_fds(int socket_fd, void *data, size_t capacity, int fds[IO_MAX_FDS],
		       size_t *ret_fd_count);

/* Returns a sealed memfd that holds the bytes: how a struct is handed to another process. */
int io_seal(const char *name, const void *data, size_t size);
/* Reads back what io_seal stored. Another size is -EBADMSG. */
int io_unseal(int fd, void *data, size_t size);
