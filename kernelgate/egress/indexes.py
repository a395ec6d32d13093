"""Reads a registry's page for one package, and writes the page that a sandbox gets. No I/O.

The new page is built from known fields alone, and its links lead back to the host. So nothing
that a mirror puts in its own links, such as credentials or signatures, enters a sandbox.
"""

import html
import json
import re
from collections.abc import Callable
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

from kernelgate.egress.environment import ORIGIN
from kernelgate.settings.contents import Registry

FILES = "/-/"
"""Between a package's name and one of its files', in a sandbox's URLs."""

_HASH = re.compile(r"(md5|sha\d+)=[0-9a-fA-F]+")
_METADATA_MARKS = ("data-core-metadata", "data-dist-info-metadata")
_LINK_FIELDS = ("data-requires-python", "data-yanked", *_METADATA_MARKS)
_VERSION_FIELDS = (
    *("name", "version", "deprecated", "bin", "directories", "engines", "cpu", "os", "libc"),
    *("dependencies", "optionalDependencies", "peerDependencies", "peerDependenciesMeta"),
    *("acceptDependencies", "bundleDependencies", "bundledDependencies"),
    *("hasInstallScript", "_hasShrinkwrap", "scripts"),
)


class Index(NamedTuple):
    page: bytes
    files: dict[str, str]
    """The mirror's own URL for each file's name."""


class Format(NamedTuple):
    name: re.Pattern[str]
    canonical: Callable[[str], str]
    """Under which an allowlist sees a name, or one of its own patterns."""
    path: Callable[[str], str]
    """Of a package's page, beneath the mirror's URL."""
    accept: str
    media_type: str
    read: Callable[[str, str, bytes], Index]
    """Takes the package's name, its page's URL and the page. Raises `ValueError`."""


class _Links(HTMLParser):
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


def _read_pip(name: str, url: str, page: bytes) -> Index:
    links, files, lines = _Links(url), {}, ["<!DOCTYPE html>"]
    links.feed(page.decode(errors="replace"))
    for link in links.found:
        source, fragment = urldefrag(urljoin(links.base, link["href"]))
        if not (file := _file_name(source)):
            continue
        files[file] = source
        if any(mark in link for mark in _METADATA_MARKS):
            path, mark, query = source.partition("?")
            files[f"{file}.metadata"] = f"{path}.metadata{mark}{query}"
        digest = f"#{fragment}" if _HASH.fullmatch(fragment) else ""
        fields = {"href": f"/pip/{name}{FILES}{quote(file, safe='')}{digest}"}
        fields |= {field: link[field] for field in _LINK_FIELDS if field in link}
        written = " ".join(f'{field}="{html.escape(value)}"' for field, value in fields.items())
        lines.append(f"<a {written}>{html.escape(file)}</a>")
    return Index("\n".join(lines).encode(), files)


def _read_npm(name: str, url: str, page: bytes) -> Index:
    files, versions = {}, {}
    try:
        document = json.loads(page)
        for number, version in document.get("versions", {}).items():
            given = version.get("dist", {})
            if "tarball" in given:
                file = f"{name.rpartition('/')[2]}-{number}.tgz"
                files[file] = urljoin(url, given["tarball"])
                dist = {field: given[field] for field in ("shasum", "integrity") if field in given}
                dist["tarball"] = f"{ORIGIN}/npm/{name}{FILES}{quote(file, safe='')}"
                kept = {field: version[field] for field in _VERSION_FIELDS if field in version}
                versions[number] = {**kept, "dist": dist}
        shown = {"name": name, "dist-tags": document.get("dist-tags", {}), "versions": versions}
    except (AttributeError, TypeError, RecursionError) as error:
        raise ValueError("it is no package document") from error
    return Index(json.dumps(shown, separators=(",", ":")).encode(), files)


FORMATS: dict[Registry, Format] = {
    "pip": Format(
        name=re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,213}"),
        canonical=lambda name: re.sub(r"[-_.]+", "-", name).lower(),
        path=lambda name: f"{name}/",
        accept="text/html",
        media_type="text/html; charset=utf-8",
        read=_read_pip,
    ),
    "npm": Format(
        name=re.compile(r"(@[A-Za-z0-9][A-Za-z0-9._-]{0,213}/)?[A-Za-z0-9][A-Za-z0-9._-]{0,213}"),
        canonical=lambda name: name,
        path=lambda name: name.replace("/", "%2f"),
        accept="application/vnd.npm.install-v1+json, application/json;q=0.8",
        media_type="application/json",
        read=_read_npm,
    ),
}
