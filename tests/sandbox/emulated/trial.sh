#!/usr/bin/env bash
# What scripts/test-cgroup-v2 runs inside its guest. With an argument, it is one step of that.
set -euo pipefail

HERE=$(dirname "$(realpath "$0")")
export PATH=/opt/kernelgate/bin:$PATH
# Templates and pools would take most of the time, and touch no cgroup file that sessions do not.
SETTINGS=(KERNELGATE_TOKEN=a-key-for-tests 'KERNELGATE_POOL__LANGUAGES=[]' KERNELGATE_POOL__MAX=0)

in_a_login_shell() {
  echo "as $(id -un), in $(cat /proc/self/cgroup)"
  grep -q '/session-.*\.scope$' /proc/self/cgroup
  kernelgate doctor
  env "${SETTINGS[@]}" kernelgate serve --data-dir="$HOME/data" &
  server=$!
  trap 'kill "$server" 2>/dev/null || true' EXIT
  python3 "$HERE/limits.py" "$HOME/data" "$server"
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

case ${1:-all} in
  shell) in_a_login_shell ;;
  root) runuser --login root --command "bash $0 shell" ;;
  user) runuser --login alice --command "bash $0 shell" ;;
  unit) in_a_unit ;;
  all)
    echo "Linux $(uname -r), $(systemctl --version | sed -n 1p)"
    [ "$(stat --file-system --format=%T /sys/fs/cgroup)" = cgroup2fs ]
    kernelgate setup
    ways=$(grep -oP 'WAYS=\K\S+' /proc/cmdline)
    for way in ${ways//,/ }; do
      echo "Trying: $way"
      if bash "$0" "$way"; then echo "PASSED: $way"; else echo "FAILED: $way"; fi
    done
    # Lets the serial line drain before the power goes.
    sleep 2
    ;;
esac
