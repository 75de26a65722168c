/* sandpool mcp, with its user's privileges. JSON-RPC, and MCP's methods in both generations. */
#pragma once

#include "clients/mcp/session.h"

/* Acts on one line of input, less its newline. */
void methods_handle_line(struct mcp_session *session, struct span line);
