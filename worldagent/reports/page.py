"""A self-contained HTML page, built piece by piece. All text is escaped on its way in."""

import base64
from collections.abc import Iterable, Mapping
from html import escape
from importlib.resources import files

from worldagent.reports.formats import to_html
from worldagent.reports.tables import Table


class Page:
    def __init__(self, title: str, summary: str) -> None:
        self._title = title
        self._summary = summary
        self._headings: list[str] = []
        self._parts: list[str] = []

    def heading(self, text: str) -> None:
        self._parts.append(f'<h2 id="s{len(self._headings)}">{escape(text)}</h2>')
        self._headings.append(text)

    def paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def notes(self, notes: Iterable[str]) -> None:
        if items := "".join(f"<li>{escape(note)}</li>" for note in notes):
            self._parts.append(f'<ul class="notes">{items}</ul>')

    def table(self, table: Table) -> None:
        self._parts.append(to_html(table))

    def figures(self, svg_by_description: Mapping[str, bytes]) -> None:
        images = "".join(
            f'<img alt="{escape(description)}" src="{_embed("image/svg+xml", svg)}">'
            for description, svg in svg_by_description.items()
        )
        self._parts.append(f'<div class="figures">{images}</div>')

    def video(self, mp4: bytes, caption: str) -> None:
        player = f'<video controls loop muted playsinline src="{_embed("video/mp4", mp4)}"></video>'
        self._parts.append(f"<figure>{player}<figcaption>{escape(caption)}</figcaption></figure>")

    def html(self) -> str:
        style = files("worldagent.reports").joinpath("page.css").read_text()
        links = " ".join(
            f'<a href="#s{index}">{escape(text)}</a>' for index, text in enumerate(self._headings)
        )
        return "\n".join(
            [
                '<!doctype html><html lang="en"><head><meta charset="utf-8">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                f"<title>{escape(self._title)}</title><style>{style}</style></head><body>",
                f"<h1>{escape(self._title)}</h1><p>{escape(self._summary)}</p><nav>{links}</nav>",
                *self._parts,
                "</body></html>\n",
            ]
        )


def _embed(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
