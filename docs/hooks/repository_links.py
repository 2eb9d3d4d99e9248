"""An MkDocs hook that puts the README, and whatever a page links to outside docs/, on the site.

A page links to `../examples/pyg_model.py` as plain Markdown does. On the site that leads to a copy
under `repository/`. MkDocs then checks such links, and the README's, like any other.
"""

import os
import posixpath
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from xml.etree.ElementTree import Element

from markdown import Markdown
from markdown.treeprocessors import Treeprocessor
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import get_plugin_logger
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
README = ROOT / "README.md"
# Browsers would download these files, so each gets a page that shows it, in that language.
LANGUAGES = {".py": "python", ".sh": "sh", ".toml": "toml", ".yaml": "yaml", ".yml": "yaml"}
HTML_LINK = re.compile(r"<(a|img)\s[^>]*\b(href|src)=[^>]*>")

log = get_plugin_logger(__name__)
_replacements: dict[str, dict[str, str]] = {}  # for each page, from a link to its form on the site


class _LinkFinder(Treeprocessor):
    def run(self, root: Element) -> None:
        self.links = [link.get("href", "") for link in root.iter("a")]
        self.links += [picture.get("src", "") for picture in root.iter("img")]


def _links_of(file: File) -> list[str]:
    """The targets of a page's links and pictures. It warns of those in HTML, which go unchecked."""
    parser = Markdown(extensions=["fenced_code", "tables"])
    finder = _LinkFinder()
    finder.links = []
    parser.treeprocessors.register(finder, "links", 0)
    parser.convert(file.content_string)
    for html in parser.htmlStash.rawHtmlBlocks:
        if tag := HTML_LINK.search(str(html)):
            log.warning(f"{file.src_uri}: write {tag[0]} in Markdown, so that it can be checked")
    return finder.links


def _site_path(source: Path) -> str:
    """Where a file or folder of the repository lies among the site's sources."""
    if source == README:
        return "repository/overview.md"
    if source.is_relative_to(DOCS):
        return source.relative_to(DOCS).as_posix()
    path = Path("repository", source.relative_to(ROOT)).as_posix()
    path = path.replace("/.", "/_")  # MkDocs leaves out hidden files
    return f"{path}.md" if source.is_dir() or source.suffix in LANGUAGES else path


def _copy_of(source: Path, config: MkDocsConfig) -> File:
    """The site's file for something outside docs/. A folder becomes a list of what it holds."""
    title = f"# `{source.relative_to(ROOT).as_posix()}`\n\n"
    content: str | bytes
    if source.is_dir():
        names = sorted(entry.name for entry in source.iterdir() if entry.name != "__pycache__")
        content = title + "This folder of the repository holds:\n\n"
        content += "".join(f"- `{name}`\n" for name in names)
    elif source.suffix in LANGUAGES:
        code = source.read_text(encoding="utf-8")
        content = f"{title}``````{LANGUAGES[source.suffix]}\n{code}\n``````\n"
    else:
        content = source.read_bytes()
    return File.generated(
        config, _site_path(source), content=content, inclusion=InclusionLevel.NOT_IN_NAV
    )


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds the README and each file that a link leaves docs/ for."""
    pages = [(DOCS / file.src_uri, file) for file in files.documentation_pages()]
    readme = _copy_of(README, config)
    files.append(readme)
    pages.append((README, readme))
    _replacements.clear()
    while pages:
        source, file = pages.pop()
        replacements = _replacements[file.src_uri] = {}
        for link in _links_of(file):
            url = urlsplit(link)
            if url.scheme or url.netloc or not url.path or url.path.startswith("/"):
                continue
            target = Path(os.path.normpath(source.parent / unquote(url.path)))
            if not (target.is_relative_to(ROOT) and target.exists()):
                log.warning(f"{source.relative_to(ROOT)} links to {link}, which does not exist")
                continue
            path = _site_path(target)
            if not target.is_relative_to(DOCS) and files.get_file_from_path(path) is None:
                copy = _copy_of(target, config)
                files.append(copy)
                if target.suffix == ".md":
                    pages.append((target, copy))
            relative = posixpath.relpath(path, posixpath.dirname(file.src_uri))
            replacements[link] = url._replace(path=quote(relative)).geturl()
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Points a page's links at those copies."""
    replacements = _replacements.get(page.file.src_uri, {})
    return re.sub(r"(?<=\]\()[^)\s]+", lambda link: replacements.get(link[0], link[0]), markdown)
