#!/bin/sh
# Installs Mesa's EGL if nothing can render and this user may; otherwise prints the line that does.
python=$1

can_render() {
    "$python" -c 'from worldagent.envs.opengl import choose_renderer as choose
raise SystemExit(choose() == "off")' 2>/dev/null
}

can_render && exit 0
if command -v apt-get >/dev/null; then
    install="apt-get update && apt-get install -y libegl1 libgl1 libgl1-mesa-dri"
elif command -v dnf >/dev/null; then
    install="dnf install -y mesa-libEGL mesa-libGL mesa-dri-drivers"
else
    echo "Nothing can render here: install Mesa's EGL or OSMesa." >&2
    exit 0
fi
if [ "$(id -u)" = 0 ]; then
    sh -c "$install"
elif sudo -n true 2>/dev/null; then
    sudo sh -c "$install"
fi
can_render || echo "Nothing can render here. To mend that, run: sudo sh -c '$install'" >&2
