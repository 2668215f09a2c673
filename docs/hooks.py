"""For MkDocs: files outside docs/ that the manual links to become part of the site."""

import re
from pathlib import Path
from posixpath import dirname, relpath

from mkdocs.structure.files import File

DOCS = Path(__file__).resolve().parent
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#]+")


def _place(path):
    inside = path.is_relative_to(DOCS)
    return f"{path.relative_to(DOCS)}" if inside else f"repository/{path.relative_to(DOCS.parent)}"


def on_files(files, config):
    pages = [Path(page.abs_src_path) for page in files.documentation_pages()]
    for page in pages:  # the list grows with each page that is found
        for link in LINK.findall(page.read_text(encoding="utf-8")):
            target = (page.parent / link).resolve()
            if target.is_file() and not files.get_file_from_path(_place(target)):
                file = File(_place(target), None, config.site_dir, config.use_directory_urls)
                file.abs_src_path = str(target)
                files.append(file)
                pages += [target] * file.is_documentation_page()
    return files


def on_page_markdown(markdown, page, **_):
    folder, here = Path(page.file.abs_src_path).parent, dirname(page.file.src_uri) or "."
    return LINK.sub(lambda link: relpath(_place((folder / link[0]).resolve()), here), markdown)
