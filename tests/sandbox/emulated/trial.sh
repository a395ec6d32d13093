#!/usr/bin/env bash
# What scripts/test-cgroup-v2 runs inside its guest. With arguments, it is one step of that.
set -euo pipefail

HERE=$(dirname "$(realpath "$0")")
export PATH=/opt/kernelgate/bin:$PATH
# Templates and pools would take most of the time, and touch no cgroup file that sessions do not.
SETTINGS=(KERNELGATE_TOKEN=a-key-for-tests 'KERNELGATE_POOL__LANGUAGES=[]' KERNELGATE_POOL__MAX=0)
SETTINGS+=(KERNELGATE_LOG_LEVEL=warning KERNELGATE_MEMORY_MB=500)

in_a_login_shell() {
  echo "as $(id -un), in $(cat /proc/self/cgroup)"
  grep -q '/session-.*\.scope$' /proc/self/cgroup
  kernelgate doctor
  try_a_server "$HOME/data"
}

try_a_server() {
  env "${SETTINGS[@]}" kernelgate serve --data-dir="$1" &
  server=$!
  trap 'kill "$server" 2>/dev/null || true' EXIT
  python3 "$HERE/limits.py" "$1" "$server"
  kill "$server"
  wait "$server"
}

in_a_unit() {
  systemd-run --quiet --wait --pipe --uid=kernelgate --property=Delegate=yes \
    --property=OOMPolicy=continue /opt/kernelgate/bin/kernelgate doctor </dev/null 2>&1 | cat
  cp "$HERE/../../../deploy/kernelgate.service" /etc/systemd/system/
  mkdir -p /etc/kernelgate /etc/systemd/system/kernelgate.service.d
  touch /etc/kernelgate/kernelgate.toml
  printf '[Service]\nEnvironment=%s\n' "${SETTINGS[*]}" >/etc/systemd/system/kernelgate.service.d/trial.conf
  systemctl daemon-reload
  trap 'journalctl --no-pager --output=cat --lines=15 --unit=kernelgate' EXIT
  systemctl start kernelgate
  python3 "$HERE/limits.py" /var/lib/kernelgate/data "$(systemctl show --value --property=MainPID kernelgate)"
  systemctl stop kernelgate
  [ "$(systemctl show --value --property=Result kernelgate)" = success ]
}

# Does a container runtime's part, in a scope of its own.
as_a_runtime() {
  local scope
  scope=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)
  mkdir "$scope"/{runtime,container}
  echo 0 >"$scope/runtime/cgroup.procs"
  echo +cpu +memory +pids >"$scope/cgroup.subtree_control"
  echo 2G >"$scope/container/memory.max"
  # As Kubernetes does. One sandbox that runs out of memory must not take the rest with it.
  echo 1 >"$scope/container/memory.oom.group"
  unshare --fork --pid --mount-proc bash "$0" first-process "$1" "$scope/container"
}

as_the_first_process() {
  echo 0 >"$2/cgroup.procs"
  # Puts systemd out of sight.
  mount -t tmpfs tmpfs /run
  [ "$1" = pod ] || exec unshare --cgroup bash "$0" own-tree
  in_a_container
}

in_a_container() {
  # Only the first command finds the cgroup as the runtime left it.
  python3 -c 'from kernelgate.sandbox import delegation; delegation.acquire(0, 0)'
  echo "as process $$, in $(cat /proc/self/cgroup)"
  try_a_server "$(mktemp -d)"
}

case ${1:-all} in
  shell) in_a_login_shell ;;
  root) runuser --login root --command "bash $0 shell" ;;
  user) runuser --login alice --command "bash $0 shell" ;;
  unit) in_a_unit ;;
  container | pod)
    systemd-run --quiet --scope --property=Delegate=yes --property=OOMPolicy=continue bash "$0" runtime "$1"
    ;;
  runtime) as_a_runtime "$2" ;;
  first-process) as_the_first_process "$2" "$3" ;;
  own-tree)
    umount /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    in_a_container
    ;;
  all)
    echo "Linux $(uname -r), $(systemctl --version | sed -n 1p)"
    [ "$(stat --file-system --format=%T /sys/fs/cgroup)" = cgroup2fs ]
    kernelgate setup --gvisor keep
    ways=$(grep -oP 'WAYS=\K\S+' /proc/cmdline)
    for way in ${ways//,/ }; do
      echo "Trying: $way"
      if bash "$0" "$way"; then echo "PASSED: $way"; else echo "FAILED: $way"; fi
    done
    # Lets the serial line drain before the power goes.
    sleep 2
    ;;
esac
