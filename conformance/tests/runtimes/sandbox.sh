#!/usr/bin/env bash
# sandbox.sh COMMAND...: runs it on a make-believe node that shares only the kernel with this machine.
# Container runtimes and the kubelet take a machine for their own, so they run nowhere else.
set -euo pipefail

# Lines of "mount point, type, options" and this process's cgroup in that hierarchy.
hierarchies() {
  local target type options controllers path
  while read -r target type options; do
    while IFS=: read -r _ controllers path; do
      if [[ $type == cgroup2 && -z $controllers ]]; then
        # A version 2 group that holds processes cannot hand controllers down; the root can.
        echo "$target $type rw /"
      elif [[ $type == cgroup && -n $controllers && ,$options, == *,$controllers,* ]]; then
        echo "$target $type $controllers $path"
      fi
    done </proc/self/cgroup
  done < <(findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS)
}

remove_cgroups() {
  local group
  for group in "${groups[@]}"; do
    for _ in {1..50}; do
      find "$group" -depth -type d -delete 2>/dev/null && break
      sleep 0.1
    done
  done
}

enter() {
  local target type path group
  declare -ga groups=()
  trap remove_cgroups EXIT
  HIERARCHIES=$(hierarchies)
  export HIERARCHIES
  while read -r target type _ path; do
    group="$target${path%/}/cleat-test-$$"
    mkdir "$group"
    groups+=("$group")
    if [[ $type == cgroup && -e $group/cpuset.cpus ]]; then
      cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
      cat "$group/../cpuset.mems" >"$group/cpuset.mems"
    fi
  done <<<"$HIERARCHIES"
  timeout --foreground --signal KILL 400 \
    unshare --net --mount --pid --ipc --uts --fork --kill-child --mount-proc "$0" --join "${groups[*]}" "$@"
}

# At /opt/cgroup, because the node mounts a sysfs of its own and then moves these into it.
mount_cgroups() {
  local target type options
  umount --recursive --lazy /sys
  mount -t sysfs sysfs /sys
  mount --mkdir -t tmpfs -o mode=755 tmpfs /opt/cgroup
  while read -r target type options _; do
    mount --mkdir -t "$type" -o "$options" cgroup "/opt/${target#/sys/fs/}"
  done <<<"$HIERARCHIES"
  if [[ -e /opt/cgroup/cgroup.controllers ]]; then
    # Version 2 alone: empty the top group, so that it can hand controllers down.
    mkdir /opt/cgroup/init
    echo 1 >/opt/cgroup/init/cgroup.procs
  fi
}

# overlay DIRECTORY: keeps its files, and throws changes away.
overlay() {
  mkdir -p "/run/overlays$1"/{upper,work}
  mount -t overlay -o "lowerdir=$1,upperdir=/run/overlays$1/upper,workdir=/run/overlays$1/work" overlay "$1"
}

# keep VARIABLE: keeps the directory that it names within reach, whatever is mounted over it.
keep() {
  [[ -n ${!1-} ]] || return 0
  mount --mkdir --bind -o ro "${!1}" "/run/opt/kept/$1"
  export "$1=/opt/kept/$1"
}

mount_files() {
  local directory
  mount -t tmpfs -o mode=755 tmpfs /run
  mount --mkdir -t tmpfs -o mode=755 tmpfs /run/opt
  keep CLEAT_PEERS
  keep CLEAT_PLUGIN_DIR
  keep CLEAT_REFERENCE_DIR
  mount --move /run/opt /opt
  mkdir -p /opt/cni/bin
  overlay /etc
  overlay /usr
  rm -f /etc/resolv.conf
  echo 'nameserver 127.0.0.1' >/etc/resolv.conf
  # Debian's runtimes also search /usr/lib/cni, which would pass a test without the plugins under test.
  for directory in /var/lib /var/log /var/tmp /var/cache /dev/shm /usr/lib/cni; do
    [[ ! -d $directory ]] || mount -t tmpfs tmpfs "$directory"
  done
}

if (($$ != 1)) || [[ $1 != --join && $1 != --inside ]]; then
  enter "$@"
  exit
elif [[ $1 == --join ]]; then
  for group in $2; do echo 1 >"$group/cgroup.procs"; done
  exec unshare --cgroup "$0" --inside "${@:3}"
fi

hostname node
mount_files
mount_cgroups
# Not exec: this shell stays as process 1, to reap what the runtimes orphan.
CLEAT_SANDBOX=1 "${@:2}" &
wait $!
