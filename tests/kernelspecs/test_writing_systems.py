"""Charts, images and PDFs can hold Arabic, Hindi and emoji."""

FONTS = """
import fpdf, pdfplumber, unicodedata
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase import pdfmetrics, ttfonts
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph

FILES = {
    "arabic": "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf",
    "hindi": "/usr/share/fonts/truetype/noto/NotoSansDevanagari-Regular.ttf",
}
for name, path in FILES.items():
    pdfmetrics.registerFont(ttfonts.TTFont(name, path))

def glyphs():
    with pdfplumber.open("out.pdf") as pdf:
        return sorted(pdf.pages[0].chars, key=lambda glyph: glyph["x0"])

def drawn(font, text):
    canvas = Canvas("out.pdf")
    canvas.setFont(font, 20)
    canvas.drawString(50, 50, text, shaping=True)
    canvas.save()
    return glyphs()

def paragraph(font, text, **style):
    canvas, block = Canvas("out.pdf"), Paragraph(text, ParagraphStyle("", fontName=font, shaping=1, **style))
    block.wrapOn(canvas, 400, 100)
    block.drawOn(canvas, 50, 50)
    canvas.save()
    return glyphs()

def typed(font, text):
    pdf = fpdf.FPDF()
    pdf.add_page()
    pdf.add_font(font, fname=FILES[font])
    pdf.set_font(font)
    pdf.set_text_shaping(True)
    pdf.cell(text=text)
    pdf.output("out.pdf")
    return glyphs()
"""
EMOJI = """
import matplotlib.pyplot as plt, pypdf
plt.title("Sales 📈 🚀 ✅ ❤️ 🧠 🟢")
plt.savefig("chart.png"); plt.savefig("chart.pdf"); plt.close()
fonts = pypdf.PdfReader("chart.pdf").pages[0]["/Resources"]["/Font"].values()
print(any("/" in font.get_object()["/CharProcs"] for font in fonts))
"""


def test_letters_are_joined_and_in_reading_order_and_emoji_have_glyphs(session):
    session.value(FONTS)
    for write in ("drawn", "paragraph", "typed"):
        # Each is one ligature, of two letters and of three.
        counts = f"len({write}('arabic', 'لا')), len({write}('hindi', 'क्ष'))"
        assert session.value(counts) == "(1, 1)", write
    for write, style in [("drawn", ""), ("paragraph", ""), ("paragraph", "wordWrap='RTL'")]:
        shown = f"''.join(g['text'] for g in {write}('arabic', 'ب 12 ت New York ث', {style}))"
        assert (
            session.value(f"unicodedata.normalize('NFKC', {shown}).strip()")
            == "'ث New York ت 12 ب'"
        ), write
    assert session.value("from PIL import features; features.check('raqm')") == "True"
    chart = session.run(EMOJI)
    assert (chart["stdout"], chart["stderr"]) == ("False\n", ""), chart["feedback"]
