#!/bin/sh
# Installs what Qt and OpenGL need on Linux, and a virtual screen; or names them if it cannot.
[ "$(uname)" = Linux ] || exit 0

wanted="xvfb xauth libgl1 libglx-mesa0 libgl1-mesa-dri libegl1 libxkbcommon-x11-0 libxcb-cursor0
libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxcb-xinerama0 libxcb-image0 libxcb-render-util0
libdbus-1-3 libfontconfig1 fonts-dejavu-core"

missing=""
for package in $wanted; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q "ok installed" ||
        missing="$missing $package"
done
[ -z "$missing" ] && exit 0

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@" 2>/dev/null; fi
}

if command -v apt-get >/dev/null && as_root apt-get update -qq &&
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing >/dev/null; then
    exit 0
fi
echo "The viewer and its tests need these packages (by their Debian names), which could not be" >&2
echo "installed from here. If they are missing, run: sudo apt-get install$missing" >&2
