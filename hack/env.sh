# shellcheck shell=bash
# Sourced by the entry points in this folder.

HACK=$(cd "${BASH_SOURCE[0]%/*}" && pwd)
CACHE=${SUNABA_CACHE:-/var/cache/sunaba}
[[ $CACHE == /* ]] || CACHE=$PWD/$CACHE
export SUNABA_CACHE=$CACHE

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# Replaces this shell with a module of the devtools package.
exec_devtool() {
	local module=$1
	shift
	PYTHONPATH=$HACK exec /usr/bin/python3 -B -P -m "devtools.$module" "$@"
}
