# shellcheck shell=bash
# Sourced by a sandbox's bash, which is confined and trusts the agent. Takes a job from the
# descriptor in $1, in the form that zygote/agent/waiter.h describes.

# What follows its size and its kind.
_sandpool_read_rest() {
	local -a head strings
	builtin mapfile -d '' -n 7 -u "$1" head
	local args=${head[4]} lease=${head[5]} own=${head[6]}
	_sandpool_reports=${head[2]} _sandpool_cwd=${head[3]}
	builtin mapfile -d '' -n $((args + lease + own + 1)) -u "$1" strings
	_sandpool_args=("${strings[@]:0:args}")
	_sandpool_lease_env=("${strings[@]:args:lease}")
	_sandpool_job_env=("${strings[@]:args+lease:own}")
	_sandpool_code=${strings[-1]}
	if [[ ${head[0]} ]]; then
		RANDOM=$((head[0] & 0x7fffffff))
	fi
}

# Whether bash can give the variable in NAME=value that value.
_sandpool_can_set() {
	local name=${1%%=*}
	[[ $name == [A-Za-z_]* && $name != *[!A-Za-z0-9_]* ]] &&
		[[ ! -v $name || ${!name@a} != *r* ]]
}
