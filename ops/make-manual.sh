#!/bin/sh
# Usage: make-manual.sh SANDPOOL
# Writes the manual page. Each command's part is its own --help, so the two cannot disagree.
set -eu
sandpool=$1
template=$(dirname "$0")/sandpool.1.in

sed -e '/^@COMMANDS@$/,$d' -e "s/@VERSION@/$("$sandpool" --version)/" "$template"
for command in $("$sandpool" --help | sed -n 's/^  \([a-z][a-z]*\) .*/\1/p'); do
	printf '.SS sandpool %s\n.nf\n' "$command"
	"$sandpool" "$command" --help | sed -e 's/\\/\\e/g; s/-/\\-/g; s/^/\\\&/' -e "s/'/\\\\(aq/g"
	echo .fi
done
sed '1,/^@COMMANDS@$/d' "$template"
