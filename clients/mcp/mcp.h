/* The `sandpool mcp` command. */
#pragma once

/* argv[0] is the command's name. Returns the exit code. */
int mcp_main(int argc, char **argv);
