"""What a sandbox can and cannot get from a mirror, whatever it asks."""

import json
import re

import pytest

from kernelgate import settings
from kernelgate.errors import ConfigurationError
from tests.egress import sites
from tests.egress.client import Asker
from tests.packages import mirror as mirrors

WHEEL = "kg_leaf-1.0-py3-none-any.whl"


@pytest.fixture
def mirror():
    with mirrors.serving() as mirror:
        mirror.add_wheel("kg_leaf")
        mirror.add_wheel("unlisted")
        mirror.add_module("@kg/leaf", "")
        yield mirror


def asker(mirror, **more):
    pip = {"url": mirror.pip_url, "allow": ["KG.*"]}
    return Asker({"pip": pip, "npm": {"url": mirror.npm_url}, **more})


async def test_pages_link_back_to_the_host_and_hold_no_credential(mirror):
    client = asker(mirror)
    page = (await client.get("/pip/Kg_Leaf/", headers="Cookie: mine\r\n")).body.decode()
    (link,) = re.findall(r'href="(.*?)#sha256=[0-9a-f]{64}"', page)
    assert (await client.get(link)).body == mirror.site.pages[f"/files/{WHEEL}"]

    document = (await client.get("/npm/@kg%2fleaf")).body.decode()
    link = json.loads(document)["versions"]["1.0.0"]["dist"]["tarball"]
    file = await client.get(link.removeprefix("http://127.0.0.1:3128"))
    assert file.body == mirror.site.pages["/tarballs/@kg/leaf.tgz"]

    missing = (await client.get("/npm/absent")).heard.decode()
    assert missing.startswith("HTTP/1.1 404")
    for secret in (mirrors.PASSWORD, mirror.site.authority):
        assert secret not in page + document + missing
    assert "mine" not in str(mirror.site.requests)


async def test_nothing_but_an_allowed_packages_page_and_files_can_be_had(mirror):
    client = asker(mirror)
    for method, target, status in (
        ("GET", "/pip/unlisted/", 403),
        ("GET", "/pip/unlisted/-/unlisted-1.0-py3-none-any.whl", 403),
        ("GET", "/pip/kg-leaf/-/unlisted-1.0-py3-none-any.whl", 404),
        ("GET", "/pip/kg-leaf/-/../../unlisted/", 404),
        ("GET", "/pip/kg-leaf%2f..%2funlisted/", 404),
        ("GET", "/pip/", 404),
        ("GET", "/npm/-/whoami", 404),
        ("GET", "/npm/@kg/..", 404),
        ("PUT", "/npm/@kg%2fleaf", 404),
        ("GET", f"{mirror.site.url}/simple/unlisted/", 403),
    ):
        assert (await client.get(target, method)).status == status, target
    assert [path for path, _ in mirror.site.requests] == ["/simple/kg-leaf/"]


async def test_a_profile_can_withhold_the_mirrors(mirror):
    client = asker(mirror)
    client.access.packages = False
    assert (await client.get("/pip/kg-leaf/")).status == 403
    assert not mirror.site.requests


async def test_a_file_elsewhere_needs_a_listed_host_and_gets_no_credential(mirror):
    with sites.serving() as store:
        for scheme in ("https", "http"):
            mirror.site.pages[f"/files/{WHEEL}"] = f"{scheme}://{store.authority}/signed"
            refused = await asker(mirror).get(f"/pip/kg-leaf/-/{WHEEL}")
            assert refused.status == 403 and b"packages.file_hosts" in refused.body
        assert not store.requests
        client = asker(mirror, file_hosts=[store.authority])
        assert (await client.get(f"/pip/kg-leaf/-/{WHEEL}")).body == b"hello"
        assert "Authorization" not in store.requests[0][1]


async def test_a_mirror_that_fails_is_explained(mirror):
    mirror.site.pages |= {"/registry/odd": b"[1]", "/registry/loop": "/registry/loop"}
    assert b"cannot be read" in (await asker(mirror).get("/npm/odd")).body
    assert b"redirects more than" in (await asker(mirror).get("/npm/loop")).body
    stranger = asker(mirror, npm={"url": f"{mirror.site.url}/registry"})
    assert b"refused the server with 401" in (await stranger.get("/npm/odd")).body


@pytest.mark.parametrize("url", ["me:hunter2@host/simple", "https://me:hunter2/x@host/"])
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(ConfigurationError, match=r"packages\.pip\.url") as raised:
        settings.load(packages={"pip": {"url": url}})
    assert "hunter2" not in str(raised.value)
