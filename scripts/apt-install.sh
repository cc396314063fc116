#!/bin/sh
# Installs those of the named Debian packages that are missing.
set -eu
missing=
for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0
echo "Installing system packages:$missing" >&2
apt="env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300"
[ "$(id -u)" = 0 ] || apt="sudo $apt"
# One broken source fails an update, though the install may need none of it.
$apt update || true
$apt install --no-install-recommends $missing >&2
