# shellcheck shell=bash
# A sandbox's bash, which is confined and trusts the agent, sources this as BASH_ENV before it opens
# main.sh. It waits here for its job, and then runs a script exactly as it would anywhere else.

_sandpool_dir=${BASH_ENV%/*}
unset BASH_ENV
if [[ ${SANDPOOL_ANNOUNCE-} ]]; then
	unset SANDPOOL_ANNOUNCE
	printf '\0\0\0\0@FRAME_READY@\0\0\0' >&60
fi
mapfile -d '' -n 2 -u 61 _sandpool_head
[[ ${_sandpool_head[1]-} ]] || exit 1

# Bash parses as it goes, and what follows takes longer than most scripts.
if [[ ${_sandpool_head[1]} == bare ]]; then
	exec 60>&- 61>&- 62<&-
	SECONDS=0
	unset -v _sandpool_dir _sandpool_head
	return 0
fi

if [[ ${_sandpool_head[1]} == cell ]]; then
	# shellcheck disable=SC2016 # the next shell expands it
	_sandpool_dir=$_sandpool_dir \
		PROMPT_COMMAND='. "$_sandpool_dir/cells.sh"; eval "$PROMPT_COMMAND"' \
		exec -a bash "$BASH" --norc --noediting +H +m -i \
		240<&0 241>&1 242>&2 243>&60- 244>&61- &>/dev/null </dev/null
fi

# shellcheck source=zygote/runtimes/shell/job.sh
. "$_sandpool_dir/job.sh"
_sandpool_read_rest 61
exec 60>&- 61>&- 62<&-
set -- "${_sandpool_args[@]}"
_sandpool_env=("${_sandpool_lease_env[@]}" "${_sandpool_job_env[@]}")
if [[ $_sandpool_cwd ]]; then # this shell would look for main.sh there
	_sandpool_script=$PWD/$0
	cd -P -- "$_sandpool_cwd" || exit 126
	exec env -u OLDPWD -- "${_sandpool_env[@]}" "$BASH" "$_sandpool_script" "$@"
fi
for _sandpool_pair in "${_sandpool_env[@]}"; do
	_sandpool_can_set "$_sandpool_pair" || exec env -- "${_sandpool_env[@]}" "$BASH" "$0" "$@"
done
if ((${#_sandpool_env[@]})); then
	export "${_sandpool_env[@]}"
fi
SECONDS=0
unset -f _sandpool_read_rest _sandpool_can_set
unset -v "${!_sandpool_@}"
