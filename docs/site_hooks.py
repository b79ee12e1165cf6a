"""MkDocs hooks: the README as the front page, its table as the menu, and the API reference."""

import importlib
import inspect
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
ADAPTERS = {"river": "river", "scikit-learn": "sklearn"}
_MANUAL_ROW = re.compile(r"^\| ([^|]+) \| (\[.+) \|$", re.MULTILINE)
_PAGE_LINK = re.compile(r"\[(.+?)\]\((?:docs/)?(.+?\.md)\)")


def reference_pages():
    """Each page's title and the objects on it, which are all that the package exports."""
    package = importlib.import_module("onlinebayes")
    pages = {}
    functions, others = [], []
    for name in package.__all__:
        value = getattr(package, name)
        if hasattr(value, "summary"):
            pages[name] = [value]
        else:
            (functions if inspect.isfunction(value) else others).append(value)
    pages |= {"Functions": functions, "Priors and errors": others}
    for title, name in ADAPTERS.items():
        module = importlib.import_module(f"onlinebayes.adapters.{name}")
        pages[title] = [getattr(module, each) for each in module.__all__]
    pages["Dask"] = [importlib.import_module("onlinebayes.adapters.dask").update]
    return pages


def _path(title):
    return f"api/{title.lower().replace(' ', '-')}.md"


def _entry(value):
    """A class lists the methods and properties that it has from our own classes."""
    lines = [f"::: {value.__module__}.{value.__qualname__}"]
    if inspect.isclass(value):
        members = sorted(
            {
                name
                for base in value.__mro__
                if base.__module__.startswith("onlinebayes")
                for name, member in vars(base).items()
                if inspect.isfunction(member) or isinstance(member, property)
                if not name.startswith("_") and member.__doc__
            }
        )
        lines += [
            "    options:",
            "      inherited_members: true",
            f"      members: {members or False}",
        ]
    return "\n".join(lines)


def on_config(config):
    table = _read("README.md").partition("## Manual")[2]
    manual = [
        {part: [{title: path} for title, path in _PAGE_LINK.findall(links)]}
        for part, links in _MANUAL_ROW.findall(table)
    ]
    reference = [{title: _path(title)} for title in reference_pages()]
    config.nav = [{"Home": "index.md"}, *manual, {"API reference": reference}]


def on_files(files, config):
    pages = {
        "index.md": _read("README.md").replace("](docs/", "]("),
        "CHANGELOG.md": _read("CHANGELOG.md").replace("](docs/", "]("),
    }
    for title, values in reference_pages().items():
        pages[_path(title)] = "\n\n".join([f"# {title}", *map(_entry, values)])
    for example in (ROOT / "examples").glob("*.py"):
        pages[f"examples/{example.name}"] = _read(example)
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))


def on_page_markdown(markdown, **_):
    """From GitHub's Markdown, in which a bar within a table's code is escaped."""
    markdown = re.sub(r"`[^`\n]*`", lambda code: code[0].replace("\\|", "|"), markdown)
    return markdown.replace("](../examples/", "](examples/")


def _read(path):
    return (ROOT / path).read_text(encoding="utf-8")
