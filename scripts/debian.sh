# Packages from Debian, for the set-up scripts to source.

apt_install() {
  dpkg --status "$@" &>/dev/null && return
  local as_root=(env)
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

# debian_open FOLDER SUITE ARCHITECTURE: defines the command "${apt[@]}", which reads that suite from the system's
# mirror. Its state is in FOLDER, so it changes nothing in the system.
debian_open() {
  local state mirror options="arch=$3 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg"
  mkdir -p "$1"/{lists,archives}/partial
  state=$(realpath "$1")
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p)
  for kind in deb deb-src; do echo "$kind [$options] $mirror $2 main"; done >"$state/sources.list"
  : >"$state/status"
  apt=(apt-get -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=- -o Dir::State="$state"
    -o Dir::State::status="$state/status" -o Dir::Cache="$state" -o APT::Architecture="$3" -o APT::Architectures="$3"
    -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
}
