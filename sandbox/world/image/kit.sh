#!/bin/sh
# Makes the kit: the programs that start and watch a trial, with all that they need to run in any image.
# NAME is the loader that runs bin/NAME. The tracer is `init`, as that is what process lists will show.
set -eu
kit=/usr/libexec/init
mkdir -p $kit/bin $kit/lib
for pair in strace:init setpriv:gate dash:sh env:env rm:rm cp:cp mkdir:mkdir head:head; do
    cp "/usr/bin/${pair%:*}" "$kit/bin/${pair#*:}"
done
ldd $kit/bin/* | awk '$2 == "=>" { print $3 }' | sort -u | xargs -I @ cp @ $kit/lib
cp /usr/lib/*-linux-gnu/ld-linux*.so* $kit/python3
for program in $kit/bin/*; do
    ln $kit/python3 "$kit/${program##*/}"
done
dpkg-query --show strace | cut -f 2 >$kit/version
dpkg --purge strace >/dev/null
