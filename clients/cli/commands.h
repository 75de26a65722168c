/* The command line, with its user's privileges. Each command gets its own name as argv[0]. */
#pragma once

int run_main(int argc, char **argv);
int repl_main(int argc, char **argv);
int serve_main(int argc, char **argv);
int status_main(int argc, char **argv);
int top_main(int argc, char **argv);
int image_main(int argc, char **argv);
int audit_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
