# shellcheck shell=bash disable=SC2154
# The loop of cells.sh, in a sandbox's confined bash. It is a sourced file for two reasons: in a
# function, a cell's `declare` would make a local; at the prompt, bash would keep every finished
# command in its table of jobs.

while
	_sandpool_finish "$?"
	_sandpool_begin
do
	builtin set -- "${_sandpool_args[@]}"
	builtin eval -- "$_sandpool_code" <&240 >&241 2>&242 240<&- 241>&- 242>&- 243>&- 244>&-
done
