# shellcheck shell=bash
# Runs cells in a sandbox's bash, which is confined and trusts the agent.
#
# Only an interactive bash can abandon a command from any depth and live on: SIGINT, or an error
# such as an unset variable, takes it back to its prompt. So this one is interactive, and serves
# cells from PROMPT_COMMAND, which starts again each time that happens. Its own standard streams are
# /dev/null, to hide what it says to a terminal; a cell's are kept in descriptors 240 to 242. The
# sockets move to 243 (poolmgr) and 244 (the agent), clear of those that process substitution takes.
#
# Some things end even this shell: `exec`, or an unset variable under `set -eu`. So it reports its
# state to the agent after each cell, and the next shell finds that in descriptor 62. So does one
# that starts from a snapshot, whose state an earlier release may have written.

# shellcheck source=zygote/runtimes/shell/job.sh
. "${_sandpool_dir:?}/job.sh"
export -n _sandpool_dir
unset -v PROMPT_COMMAND HISTFILE
set +o history -o errtrace

declare -A _sandpool_shadowed=()
declare -A _sandpool_given=() # by name, each NAME=value that a lease has set

_sandpool_reset() {
	_sandpool_running='' _sandpool_status='' _sandpool_reports=''
	_sandpool_home= # where the shell was before a cell that has a folder of its own
	_sandpool_first=yes # the shell that became this one has read the kind of that job
	# The loop ends only if a cell says `return` or `break`.
	# shellcheck disable=SC2016
	_sandpool_loop='builtin source "$_sandpool_dir/loop.sh"; _sandpool_abandon "$?"'
	PROMPT_COMMAND=$_sandpool_loop
}

_sandpool_export() {
	if _sandpool_can_set "$1"; then
		builtin export -- "${1?}"
	else
		builtin printf 'sandpool: bash cannot set %q in a cell; use a script\n' "${1%%=*}" >&242
		return 1
	fi
}

# What an earlier shell was given stays as its cells left it. Of two for one name, the last counts.
_sandpool_set_lease_environment() {
	local _sandpool_pair _sandpool_name
	local -A _sandpool_last=()
	for _sandpool_pair in "${_sandpool_lease_env[@]}"; do
		_sandpool_name=${_sandpool_pair%%=*}
		_sandpool_last[$_sandpool_name]=$_sandpool_pair
	done
	for _sandpool_name in "${!_sandpool_last[@]}"; do
		_sandpool_pair=${_sandpool_last[$_sandpool_name]}
		[[ ${_sandpool_given[$_sandpool_name]-} != "$_sandpool_pair" ]] || continue
		_sandpool_given[$_sandpool_name]=$_sandpool_pair
		_sandpool_export "$_sandpool_pair" || :
	done
}

# The lease's variables are set once, and a job's last as long as the job.
_sandpool_set_environment() {
	local _sandpool_pair _sandpool_name _sandpool_old
	[[ ! $_sandpool_first ]] || _sandpool_set_lease_environment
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

_sandpool_enter_folder() {
	[[ $_sandpool_cwd ]] || return 0
	local OLDPWD
	_sandpool_home=${PWD:-/sandbox}
	builtin cd -P -- "$_sandpool_cwd" 2>&242 || _sandpool_code='exit 126'
}

_sandpool_leave_folder() {
	[[ $_sandpool_home ]] || return 0
	local OLDPWD
	builtin cd -- "$_sandpool_home" || builtin cd /sandbox || :
	_sandpool_home=
}

_sandpool_await_cell() {
	local -a head
	builtin mapfile -d '' -n 2 -u 244 head
	[[ ${head[1]-} ]]
}

_sandpool_begin() {
	builtin trap '' INT RTMAX
	[[ $_sandpool_first ]] || _sandpool_await_cell || builtin exit 1
	_sandpool_read_rest 244
	_sandpool_set_environment
	_sandpool_enter_folder
	_sandpool_first='' _sandpool_status='' _sandpool_running=yes
	PROMPT_COMMAND=$_sandpool_loop
	builtin trap '_sandpool_failed "$?"' ERR
	builtin trap - INT
	builtin trap '_sandpool_abandon 130' RTMAX # the cell has outlasted SIGINT
	builtin printf '\0' >&244
}

# Options come after functions, which may need extglob to be read and must not be exported by
# `set -a`. Each line is a write, so the options take one.
_sandpool_report_state() {
	builtin unset -v _sandpool_code _sandpool_args _sandpool_lease_env _sandpool_job_env
	builtin printf 'cd -- %q\n' "${PWD-.}"
	builtin umask -p
	builtin trap -p
	builtin declare -p
	local _sandpool_at
	for ((_sandpool_at = ${#DIRSTACK[@]} - 1; _sandpool_at > 0; _sandpool_at--)); do
		builtin printf 'builtin pushd -n -- %q\n' "${DIRSTACK[_sandpool_at]}"
	done
	builtin declare -f
	builtin printf 'builtin shopt -u extglob; builtin shopt -s %s; builtin set -o %s\n' \
		"${BASHOPTS//:/ }" "${SHELLOPTS//:/ -o }"
	builtin alias -p
	builtin printf '\0'
}

# Sends DONE, if a cell is running. $1 is its status, unless it was abandoned with another.
_sandpool_finish() {
	# A subshell that is interrupted just after its fork also comes back to the prompt.
	[[ $BASHPID == "$$" ]] || builtin exit 130
	builtin trap '' INT RTMAX
	[[ $_sandpool_running ]] || return 0
	_sandpool_running=
	builtin set +e # it was meant for that cell, and would cut later ones short
	_sandpool_restore_environment
	_sandpool_leave_folder
	builtin printf -v _sandpool_byte '\\x%02x' "$((${_sandpool_status:-$1} & 255))"
	[[ ! $_sandpool_reports ]] || builtin printf '\n' >&244 # the last report is out of date
	builtin printf '\14\0\0\0@FRAME_DONE@\0\0\0\10\0\0\0\0%b\0\0\0\0\0\0' "${_sandpool_byte-}" >&243
	[[ ! $_sandpool_reports ]] || _sandpool_report_state >&244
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

if builtin mapfile -d '' -u 62 _sandpool_state; then
	exec 62<&-
	# shellcheck disable=SC2046,SC2086 # these are lists of words
	{
		builtin readonly -f $(builtin compgen -A function _sandpool_) # the state has its own
		builtin unset -v $(builtin compgen -e)
		builtin shopt -u ${BASHOPTS//:/ }
		builtin set +o ${SHELLOPTS//:/ +o }
	}
	builtin shopt -s extglob
	builtin eval -- "${_sandpool_state[0]}"
fi
builtin unset -v _sandpool_state
_sandpool_reset
