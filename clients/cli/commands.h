/* The command line, with its user's privileges. Each command gets its own name as argv[0]. */
#pragma once

int serve_main(int argc, char **argv);
