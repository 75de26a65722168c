#!/bin/sh
# Usage: run-steps.sh MAKE TARGET...
# Makes each target, also after one has failed, then lists each one's outcome and time.
set -u
make=$1
shift
summary='' status=0
for step; do
	echo "== $step"
	began=$(date +%s)
	outcome=passed
	$make "$step" || outcome=FAILED status=1
	summary="$summary$(printf '\n%-16s %s in %d s' "$step" $outcome $(($(date +%s) - began)))"
done
echo "$summary"
exit $status
