"""The manual's pages, and the blocks of code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
MANUAL = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]


def text_of(page):
    return (ROOT / page).read_text()


def blocks_in(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def blocks(page, language):
    return blocks_in(text_of(page), language)


def block_with(page, words):
    [found] = [block for block in blocks(page, "sh") if words in block]
    return found
