#!/usr/bin/env bash
# Unpacks Vulkan drivers from Debian into FOLDER/root, with all the libraries that they need. It installs nothing.
#
#   setup.sh FOLDER trixie      Mesa with its stand-in devices, and SwiftShader
#   setup.sh FOLDER sid         the newest Mesa
#   setup.sh FOLDER sid-arm64   the same for arm64
set -euo pipefail
. "$(dirname "$0")/../../scripts/debian.sh"
rm -rf "$1"
mkdir -p "$1"
cd "$1"
IFS=- read -r suite architecture <<<"$2"

debian_open apt "$suite" "${architecture:-amd64}"
"${apt[@]}" install --download-only --no-install-recommends mesa-vulkan-drivers mesa-drm-shim
if [[ $suite == trixie ]]; then
  (cd apt/archives && "${apt[@]}" download chromium-common libdrm-dev python3-{mako,markupsafe})
fi
for package in apt/archives/*.deb; do dpkg-deb --extract "$package" root; done

# Debian does not package Intel's stand-in. It serves later versions of Mesa too.
build_intel_shim() {
  local root=$PWD/root/usr
  apt_install xz-utils
  mkdir mesa && cd mesa
  "${apt[@]}" source --download-only mesa
  tar xf mesa_*.orig.tar.?z --strip-components=1 --wildcards '*/include' '*/src/'{c11,compiler,drm-shim,intel,util}
  cd src/intel/dev
  export PYTHONPATH=$root/lib/python3/dist-packages
  python3 gen_wa_helpers.py mesa_defs.json intel_wa.h intel_wa.c
  python3 intel_device_info_gen_h.py intel_device_info_gen.h
  echo '#define MESA_GIT_SHA1 ""' >git_sha1.h
  cd ../..
  cc -shared -fPIC -w -fvisibility=hidden -f{function,data}-sections -Wl,--gc-sections,-z,lazy \
    -D{_GNU_SOURCE,MAJOR_IN_SYSMACROS,NDEBUG,USE_GCC_ATOMIC_BUILTINS,PACKAGE_VERSION='""'} \
    -DHAVE_{ENDIAN_H,FUNC_ATTRIBUTE_VISIBILITY,LIBDRM,LINUX_FUTEX_H,MEMFD_CREATE,PROGRAM_INVOCATION_NAME,PTHREAD,SECURE_GETENV,STRUCT_TIMESPEC} \
    -I{.,../include,intel,intel/dev,"$root"/include,"$root"/include/libdrm} \
    intel/tools/intel_noop_drm_shim.c intel/dev/{intel_{debug,device_info,wa},i915/intel_device_info}.c drm-shim/*.c \
    c11/impl/threads_posix.c \
    util/{anon_file,futex,hash_table,log,os_misc,ralloc,set,simple_mtx,u_{call_once,debug,process},vma}.c \
    -o "$root"/lib/x86_64-linux-gnu/libintel_noop_drm_shim.so
}
if [[ $suite == trixie ]]; then (build_intel_shim); fi
rm -rf apt mesa
