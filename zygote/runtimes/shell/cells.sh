# shellcheck shell=bash
# Runs cells in a sandbox's bash, which is confined and trusts the agent.
#
# Only an interactive bash can abandon a command from any depth and live on: SIGINT, or an error
# such as an unset variable, takes it back to its prompt. So this one is interactive, and serves
# cells from PROMPT_COMMAND, which starts again each time that happens. Its own standard streams are
# /dev/null, to hide what it says to a terminal; a cell's are kept in descriptors 57 to 59.

# shellcheck source=zygote/runtimes/shell/job.sh
. "${_sandpool_dir:?}/job.sh"
unset -v _sandpool_dir PROMPT_COMMAND HISTFILE
set +o history -o errtrace

_sandpool_running=
_sandpool_status=
_sandpool_kind=cell # the shell that became this one has read it
_sandpool_first=yes
declare -A _sandpool_shadowed=()

# At the top level, not in a function, so that a cell's `declare` makes a global.
# shellcheck disable=SC2016
_sandpool_loop='while _sandpool_finish "$?"; _sandpool_begin; do
	builtin set -- "${_sandpool_args[@]}"
	builtin eval -- "$_sandpool_code" <&57 >&58 2>&59 57<&- 58>&- 59>&- 60>&- 61>&-
done
_sandpool_abandon 0'
PROMPT_COMMAND=$_sandpool_loop

_sandpool_export() {
	if _sandpool_can_set "$1"; then
		builtin export -- "${1?}"
	else
		builtin printf 'sandpool: bash cannot set %q in a cell; use a script\n' "${1%%=*}" >&59
		return 1
	fi
}

# The lease's variables are set once, and a job's last as long as the job.
_sandpool_set_environment() {
	local _sandpool_pair _sandpool_name _sandpool_old
	if [[ $_sandpool_first ]]; then
		for _sandpool_pair in "${_sandpool_lease_env[@]}"; do
			_sandpool_export "$_sandpool_pair" || :
		done
	fi
	for _sandpool_pair in "${_sandpool_job_env[@]}"; do
		_sandpool_name=${_sandpool_pair%%=*} _sandpool_old=
		if _sandpool_can_set "$_sandpool_pair" && [[ -v $_sandpool_name ]]; then
			_sandpool_old=$_sandpool_name=${!_sandpool_name}
		fi
		if _sandpool_export "$_sandpool_pair"; then
			_sandpool_shadowed[$_sandpool_name]=$_sandpool_old
		fi
	done
}

_sandpool_restore_environment() {
	local _sandpool_name
	for _sandpool_name in "${!_sandpool_shadowed[@]}"; do
		if [[ ${_sandpool_shadowed[$_sandpool_name]} ]]; then
			builtin export -- "${_sandpool_shadowed[$_sandpool_name]}" || :
		else
			builtin unset -v "$_sandpool_name" || :
		fi
	done
	_sandpool_shadowed=()
}

_sandpool_begin() {
	builtin trap '' INT
	[[ $_sandpool_first ]] || _sandpool_read_kind || builtin exit 1
	_sandpool_read_rest
	_sandpool_set_environment
	_sandpool_first='' _sandpool_status='' _sandpool_running=yes
	PROMPT_COMMAND=$_sandpool_loop
	builtin trap '_sandpool_failed "$?"' ERR
	builtin trap - INT
	builtin printf . >&61
}

# Sends DONE, if a cell is running. $1 is its status, unless it was abandoned with another.
_sandpool_finish() {
	builtin trap '' INT
	[[ $_sandpool_running ]] || return 0
	_sandpool_running=
	builtin set +e # it was meant for that cell, and would cut later ones short
	_sandpool_restore_environment
	local byte
	# In bash 5.2, the timer of an interrupted `read -t` stays on until another has replaced it.
	builtin read -r -t 1 byte </dev/null
	builtin printf -v byte '\\x%02x' "$((${_sandpool_status:-$1} & 255))"
	builtin printf '\14\0\0\0\22\0\0\0\10\0\0\0\0%b\0\0\0\0\0\0' "$byte" >&60
}

_sandpool_abandon() {
	_sandpool_status=$1
	PROMPT_COMMAND=$_sandpool_loop
	builtin trap - INT
	builtin kill -INT "$$"
}

# Runs just before `set -e` would end the shell.
_sandpool_failed() {
	if [[ $- == *e* && $BASHPID == "$$" ]]; then
		_sandpool_abandon "$1"
	fi
}

exit() {
	{
		local status=${1-$?}
		local -
		builtin set +x
	} 2>/dev/null
	[[ $BASHPID == "$$" ]] || builtin exit "$status"
	[[ $status =~ ^[-+]?[0-9]+$ ]] || status=2
	_sandpool_abandon "$((${status%%[0-9]*}10#${status#[-+]}))"
}
