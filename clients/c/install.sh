#!/bin/sh
# Installs the C libraries, their header and their pkg-config files.
#
#     clients/c/install.sh PREFIX [BUILT]
#
# BUILT is a directory in which cargo has already built tablecast-c. DESTDIR goes before every path.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
prefix=${1:?usage: install.sh PREFIX [BUILT]}
built=${2:-}
if [ -z "$built" ]; then
    target=${CARGO_TARGET_DIR:-$here/../../target}
    cargo build --locked --release --manifest-path "$here/Cargo.toml" --target-dir "$target"
    built=$target/release
fi
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$here/../../Cargo.toml")

root=${DESTDIR:-}$prefix
install -d "$root/include" "$root/lib/pkgconfig"
install -C -m 644 "$here/include/tablecast.h" "$root/include/"
install -C -m 644 "$built/libtablecast_c.a" "$root/lib/libtablecast.a"
install -C -m 755 "$built/libtablecast_c.so" "$root/lib/libtablecast.so.0"
[ -L "$root/lib/libtablecast.so" ] || ln -s libtablecast.so.0 "$root/lib/libtablecast.so"

draft=$(mktemp)
trap 'rm -f "$draft"' EXIT
# The paths follow the file, so that a container file can copy the tree anywhere.
describe() {
    cat > "$draft" <<END
prefix=\${pcfiledir}/../..

Name: $1
Description: Reads a live, memory-mapped copy of PostgreSQL tables
Version: $version
Cflags: -I\${prefix}/include
Libs: -L\${prefix}/lib $2
END
    install -C -m 644 "$draft" "$root/lib/pkgconfig/$1.pc"
}
describe tablecast -ltablecast
describe tablecast-static '-l:libtablecast.a -lpthread -ldl -lm'
