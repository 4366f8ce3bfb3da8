#!/bin/sh
# Builds tablecast.jar, which carries the native library for this kind of machine.
#
#     clients/java/build.sh DIRECTORY [PREFIX]
#
# PREFIX is where clients/c/install.sh has already put the C library.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
out=${1:?usage: build.sh DIRECTORY [PREFIX]}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
prefix=${2:-$work/prefix}
[ -n "${2:-}" ] || "$here/../c/install.sh" "$prefix"

jdk=${JAVA_HOME:-$(dirname "$(dirname "$(readlink -f "$(command -v javac)")")")}
"$jdk/bin/javac" --release 17 -encoding UTF-8 -Xlint:all -Werror -d "$work/classes" -h "$work/headers" \
    "$here"/src/main/java/dev/tablecast/*.java

native=$work/classes/dev/tablecast/linux-$(uname -m)
mkdir -p "$native" "$out"
# The reader runs a thread of its own, so its code must never be unloaded.
"${CC:-cc}" -std=c11 -O2 -Wall -Wextra -Werror -shared -fPIC -s -o "$native/libtablecast_jni.so" \
    -I"$jdk/include" -I"$jdk/include/linux" -I"$work/headers" -I"$prefix/include" \
    "$here/src/main/c/jni.c" "$prefix/lib/libtablecast.a" -lpthread -ldl -lm \
    -Wl,--gc-sections,--exclude-libs,ALL,--no-undefined,-z,nodelete

install -D -m 644 "$here/pom.xml" "$work/classes/META-INF/maven/dev.tablecast/tablecast/pom.xml"
echo 'Automatic-Module-Name: dev.tablecast' > "$work/manifest"
"$jdk/bin/jar" --create --file "$out/tablecast.jar" --manifest "$work/manifest" -C "$work/classes" .
