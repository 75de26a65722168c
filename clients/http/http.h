/* The `sandpool http` command. */
#pragma once

/* argv[0] is the command's name. Returns the exit code. */
int http_main(int argc, char **argv);
