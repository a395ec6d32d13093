"""Reads a registry's page for one package, and writes the page that a sandbox gets. No I/O.

The new page is built from known fields alone, and its links lead back to the host. So nothing
that a mirror puts in its own links, such as credentials or signatures, enters a sandbox.
"""

import codecs
import html
import re
from collections.abc import Callable, Iterable, Iterator
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

import msgspec

from kernelgate.egress.blocks import CompressedBlocks
from kernelgate.egress.environment import ORIGIN
from kernelgate.settings.contents import PUBLIC, Registry

FILES = "/-/"
"""Separates a package's name from the name of one of its files, in a sandbox's URLs."""
MAX_PAGE_BYTES = 64 << 20

_HASH = re.compile(r"(md5|sha\d+)=[0-9a-fA-F]+")
_METADATA_MARKS = ("data-core-metadata", "data-dist-info-metadata")
_LINK_FIELDS = ("data-requires-python", "data-yanked", *_METADATA_MARKS)
_VERSION_FIELDS = (
    *("name", "version", "deprecated", "bin", "directories", "engines", "cpu", "os", "libc"),
    *("dependencies", "optionalDependencies", "peerDependencies", "peerDependenciesMeta"),
    *("acceptDependencies", "bundleDependencies", "bundledDependencies"),
    *("hasInstallScript", "_hasShrinkwrap", "scripts"),
)
_MAX_WRITTEN_BYTES = 2 * MAX_PAGE_BYTES
_MAX_TAG_CHARS = 256 << 10


class PackageIndex:
    """The page that a sandbox gets, and the mirror's own URL for each file that it names."""

    def __init__(self) -> None:
        self.page = CompressedBlocks(_MAX_WRITTEN_BYTES)
        self._links = CompressedBlocks(_MAX_WRITTEN_BYTES)

    @property
    def memory_bytes(self) -> int:
        return self.page.memory_bytes + self._links.memory_bytes + 1000

    def add_link(self, file: str, url: str) -> None:
        self._links.add(_line_start(file) + msgspec.json.encode(url))

    def link(self, file: str) -> str | None:
        """Returns the mirror's URL for that file, or None. Blocks while it searches all links."""
        start = _line_start(file)
        for block in self._links:
            if rest := block.partition(start)[2]:
                return msgspec.json.decode(rest.partition(b"\n")[0], type=str)
        return None


def _line_start(file: str) -> bytes:
    return f"\n{quote(file)} ".encode()


class RegistryFormat(NamedTuple):
    """How one kind of registry names its packages and writes their pages."""

    name: re.Pattern[str]
    canonical: Callable[[str], str]
    """Normalises a package's name, or a pattern of the allowlist."""
    path: Callable[[str], str]
    """Returns the path of a package's page, beneath the mirror's URL."""
    accept: str
    media_type: str
    read: Callable[[str, str, CompressedBlocks, PackageIndex], Iterator[None]]
    """Fills the index from the package's name, its page's URL and the page.

    It yields between small steps. It raises `ValueError` if the page cannot be read, and
    `OverflowError` if the index grows too large.
    """


class _LinkParser(HTMLParser):
    """Collects the attributes of each link in an HTML page."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.base = url
        self.found: list[dict[str, str]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        fields = {name: value or "" for name, value in attrs}
        if tag == "a" and fields.get("href"):
            self.found.append(fields)
        elif tag == "base":
            self.base = urljoin(self.base, fields.get("href"))


def _file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def _read_pip(name: str, url: str, page: CompressedBlocks, index: PackageIndex) -> Iterator[None]:
    links = _LinkParser(url)
    index.page.add(b"<!DOCTYPE html>")
    for text in codecs.iterdecode(page, "utf-8", "replace"):
        links.feed(text)
        if len(links.rawdata) > _MAX_TAG_CHARS:
            raise ValueError("a tag does not end")
        for link in links.found:
            _add_pip_link(name, links.base, link, index)
        links.found.clear()
        yield


def _add_pip_link(name: str, base: str, link: dict[str, str], index: PackageIndex) -> None:
    source, fragment = urldefrag(urljoin(base, link["href"]))
    if not (file := _file_name(source)):
        return
    index.add_link(file, source)
    if any(mark in link for mark in _METADATA_MARKS):
        path, mark, query = source.partition("?")
        index.add_link(f"{file}.metadata", f"{path}.metadata{mark}{query}")
    digest = f"#{fragment}" if _HASH.fullmatch(fragment) else ""
    fields = {"href": f"/pip/{name}{FILES}{quote(file, safe='')}{digest}"}
    fields |= {field: link[field] for field in _LINK_FIELDS if field in link}
    written = " ".join(f'{field}="{html.escape(value)}"' for field, value in fields.items())
    index.page.add(f"\n<a {written}>{html.escape(file)}</a>".encode())


class _NpmDocument(msgspec.Struct):
    """npm's page for a package. `Raw` values stay slices of it, at a tenth of objects' memory."""

    versions: dict[str, msgspec.Raw] = {}
    dist_tags: msgspec.Raw = msgspec.field(name="dist-tags", default=msgspec.Raw(b"{}"))


def _members(json_object: msgspec.Raw) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(json_object, type=dict[str, msgspec.Raw])


def _read_npm(name: str, url: str, page: CompressedBlocks, index: PackageIndex) -> Iterator[None]:
    encode, whole, separator = msgspec.json.encode, bytearray(), b""
    for block in page:
        whole += block
    try:
        document = msgspec.json.decode(whole, type=_NpmDocument)
        index.page.add(
            b'{"name":%b,"dist-tags":%b,"versions":{' % (encode(name), document.dist_tags)
        )
        for number, version in document.versions.items():
            if shown := _npm_version(name, url, number, _members(version), index):
                index.page.add(b"%b%b:%b" % (separator, encode(number), encode(shown)))
                separator = b","
            yield
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError("it is no package document") from error
    index.page.add(b"}}")


def _npm_version(
    name: str, url: str, number: str, version: dict[str, msgspec.Raw], index: PackageIndex
) -> dict[str, object] | None:
    """Returns what a sandbox sees of one version, or None if the version has no file."""
    given = _members(version["dist"]) if "dist" in version else {}
    if "tarball" not in given:
        return None
    file = f"{name.rpartition('/')[2]}-{number}.tgz"
    # As in npm itself, a link to the public registry stands for one to the mirror.
    link = msgspec.json.decode(given["tarball"], type=str).removeprefix(f"{PUBLIC['npm']}/")
    index.add_link(file, urljoin(url, link))
    dist = _select(given, ("shasum", "integrity"))
    dist["tarball"] = f"{ORIGIN}/npm/{name}{FILES}{quote(file, safe='')}"
    return _select(version, _VERSION_FIELDS) | {"dist": dist}


def _select(members: dict[str, msgspec.Raw], fields: Iterable[str]) -> dict[str, object]:
    return {field: members[field] for field in fields if field in members}


FORMATS: dict[Registry, RegistryFormat] = {
    "pip": RegistryFormat(
        name=re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,213}"),
        canonical=lambda name: re.sub(r"[-_.]+", "-", name).lower(),
        path=lambda name: f"{name}/",
        accept="text/html",
        media_type="text/html; charset=utf-8",
        read=_read_pip,
    ),
    "npm": RegistryFormat(
        name=re.compile(r"(@[A-Za-z0-9][A-Za-z0-9._-]{0,213}/)?[A-Za-z0-9][A-Za-z0-9._-]{0,213}"),
        canonical=lambda name: name,
        path=lambda name: name.replace("/", "%2f"),
        accept="application/vnd.npm.install-v1+json, application/json;q=0.8",
        media_type="application/json",
        read=_read_npm,
    ),
}
