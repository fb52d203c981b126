#!/usr/bin/env bash
# Runs a command in whose children Wine or QEMU finds a Vulkan driver. Usage: cross-run.sh windows|arm64 COMMAND...
set -euo pipefail
dependencies=$(realpath "$(dirname "$0")/../.deps")
export INGOT_TARGET=$1 LC_ALL=C.UTF-8
shift

if [[ $INGOT_TARGET == arm64 ]]; then
  export QEMU_LD_PREFIX=$dependencies/arm64/system VK_INSTANCE_LAYERS=
  VK_DRIVER_FILES=$(echo "$QEMU_LD_PREFIX"/usr/share/vulkan/icd.d/lvp_icd*.json) exec "$@"
fi

# Wine passes Vulkan on to this machine's loader, but only if it has a display.
export WINEPREFIX=$dependencies/windows/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
export LD_LIBRARY_PATH=$dependencies/windows/loader
mkdir -p "$LD_LIBRARY_PATH"
ln -sf "$dependencies/native/lib/libvulkan.so.1" "$LD_LIBRARY_PATH"
# Wine's services start first, or they would hold the pipes of the first program that needs them.
mkdir -p "$WINEPREFIX"
exec xvfb-run --auto-servernum bash -c 'trap "wineserver -k" EXIT; wineserver -p && wineboot &>/dev/null && "$@"' - "$@"
