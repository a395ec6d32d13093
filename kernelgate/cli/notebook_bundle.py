"""The step of `setup` that builds the browser notebook, if the install came without it."""

import os
import shutil
import ssl
from functools import partial
from pathlib import Path

from kernelgate import resources
from kernelgate.errors import HostError
from kernelgate.gateway.ui import bundle
from kernelgate.sandbox.install.steps import run, say

_KEPT = 4
"""How many builds are kept, since several installs may share a home."""
_PASSED_ON = ("http_proxy", "https_proxy", "no_proxy", "npm_config_registry")
# Every mount is in a namespace of its own, so the image does not change.
_IN_IMAGE = """
mount -t proc proc "$1/proc" && mount --rbind /dev "$1/dev" && mount --bind "$2" "$1/tmp" &&
mount --bind /etc/resolv.conf "$1/etc/resolv.conf" && mount --bind /etc/hosts "$1/etc/hosts" &&
exec chroot "$1" env --chdir=/tmp sh -c "$3"
"""


def ensure_bundle(home: Path, image: Path) -> Path:
    sources = resources.folder("web_ui")
    shipped, target = bundle.places(sources, home)
    if found := bundle.find((shipped, target)):
        return found
    if bundle.host_has_node():
        whose, run_in = "this machine's", _on_host
    elif (image / "usr/bin/npm").exists():
        whose, run_in = "the runtime image's", partial(_in_image, image)
    else:
        raise HostError("it needs npm and Node 18 or later")
    say(f"  building the browser notebook in {target}, with {whose} npm")
    for unfinished in target.parent.glob(".*"):
        shutil.rmtree(unfinished)
    bundle.build(sources, target, run_in)
    for old in sorted(target.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
        say(f"  deleting {old}, an earlier build")
        shutil.rmtree(old)
    return target


def _on_host(folder: Path) -> None:
    run(["env", f"--chdir={folder}", "sh", "-c", bundle.BUILD])


def _in_image(root: Path, folder: Path) -> None:
    env = {name: value for name, value in os.environ.items() if name.lower() in _PASSED_ON}
    env |= {"HOME": "/tmp", "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    certificates = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    if os.path.exists(certificates):
        shutil.copyfile(certificates, folder / "certificates.pem")
        env["NODE_EXTRA_CA_CERTS"] = "/tmp/certificates.pem"
    enter = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-c", _IN_IMAGE, "sh"]
    run([*enter, root, folder, bundle.BUILD], env)
