"""Does one real thing with each library and program of the image, and reports what came of it."""

import http.server
import io
import json
import locale
import struct
import subprocess
import threading
from importlib import metadata
from pathlib import Path


def shell(command):
    ran = subprocess.run(["bash", "-ec", command], capture_output=True, text=True)
    return ran.stdout.strip() if ran.returncode == 0 else ran.stdout + ran.stderr


def documents():
    import docx
    import fpdf
    import openpyxl
    import pdfplumber
    import pptx
    import pypdf
    import xlrd
    import xlsxwriter
    from reportlab.pdfgen.canvas import Canvas

    letter = docx.Document()
    letter.add_paragraph("42")
    letter.save("letter.docx")
    yield "python-docx", docx.Document("letter.docx").paragraphs[0].text
    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = "42"
    deck.save("deck.pptx")
    yield "python-pptx", pptx.Presentation("deck.pptx").slides[0].shapes.title.text
    with xlsxwriter.Workbook("book.xlsx") as book:
        book.add_worksheet().write("A1", 42)
    yield "xlsxwriter openpyxl", openpyxl.load_workbook("book.xlsx").active["A1"].value
    # A sheet of Excel 2: its start, one number, and its end.
    sheet = struct.pack("<4H 4H3xd 2H", 9, 4, 2, 16, 3, 15, 0, 0, 42, 10, 0)
    old = xlrd.open_workbook(file_contents=sheet, logfile=io.StringIO())
    yield "xlrd", int(old.sheet_by_index(0).cell_value(0, 0))
    canvas = Canvas("drawn.pdf")
    canvas.drawString(72, 72, "42")
    canvas.save()
    yield "reportlab pypdf", pypdf.PdfReader("drawn.pdf").pages[0].extract_text().strip()
    pdf = fpdf.FPDF()
    pdf.add_page()
    pdf.set_font("helvetica")
    pdf.cell(text="42")
    pdf.output("typed.pdf")
    with pdfplumber.open("typed.pdf") as read:
        yield "fpdf2 pdfplumber", read.pages[0].extract_text()


def data():
    import duckdb
    import networkx
    import polars
    from statsmodels.regression.linear_model import OLS

    polars.DataFrame({"n": [40, 2]}).write_parquet("n.parquet")
    yield "polars duckdb", duckdb.sql("select sum(n) from 'n.parquet'").fetchall()[0][0]
    yield "statsmodels", round(OLS([42, 84, 126], [1, 2, 3]).fit().params[0])
    yield "networkx", networkx.shortest_path_length(networkx.path_graph(43), 0, 42)


def text():
    import bs4
    import flask
    import jinja2
    import nbformat
    import tabulate
    import tqdm
    import yaml

    yield "beautifulsoup4 lxml", bs4.BeautifulSoup("<p>1<b>42", "lxml").b.text
    yield "jinja2", jinja2.Template("{{ n * 7 }}").render(n=6)
    app = flask.Flask("app")
    app.get("/")(lambda: "42")
    yield "flask", app.test_client().get("/").text
    locale.setlocale(locale.LC_ALL, "en_US.UTF-8")
    yield "locales", locale.currency(42_000, grouping=True).removeprefix("$").partition(",")[0]
    yield "pyyaml", yaml.safe_load("n: 0x2a")["n"]
    yield "tabulate", tabulate.tabulate([[42]], tablefmt="plain")
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("42")]), "n.ipynb")
    yield "nbformat", nbformat.read("n.ipynb", 4).cells[0].source
    list(tqdm.tqdm(range(42), file=(bar := io.StringIO()), bar_format="{n}"))
    yield "tqdm", bar.getvalue().split()[-1]


def programs():
    import requests

    Path("n").write_text("42\n")
    site = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{site.server_port}/n"
    yield "requests", requests.get(url, timeout=60).text.strip()
    for name, command in {
        "curl": f"curl -sS {url}",
        "wget": f"wget -qO- {url}",
        "bc": "echo '6 * 7' | bc",
        "xz": "tar cJf n.txz n; tar xOf n.txz",
        "less": "less n",
        "vi": "echo 1 > v; vi -es +s/1/42/ +wq v; cat v",
        "nano": "nano --version > /dev/null; cat n",
        "dot pdftoppm": "echo 'graph {42}' | dot -Tpdf > g.pdf; pdftoppm -png g.pdf g; "
        "test -s g-1.png; pdftotext g.pdf -",
        "git": "git init -q /tmp/r; cp n /tmp/r; cd /tmp/r; git add n; git commit -qm n; git show HEAD:n",
        "make": r"printf 'all:\n\t@cat n' | make -f -",
        "patch": "echo 1 > m; diff -u m n | patch -s m; cat m",
        "rg": r"rg -No '\d+' n",
        "jq": "echo '[40, 2]' | jq add",
        "zip": "zip -q n.zip n; unzip -p n.zip",
        "sqlite3": "sqlite3 n.db 'create table t (n); insert into t values (42); select n from t'",
        "tsc": "echo 'let n: number = 42; console.log(n)' > n.ts; tsc --skipLibCheck n.ts; node n.js",
    }.items():
        yield name, shell(command)


def licence(distribution):
    fields = distribution.metadata
    classified = [c for c in fields.get_all("Classifier", []) if c.startswith("License")]
    return (
        fields.get("License-Expression") or " ".join(classified) or fields.get("License", "")[:200]
    )


results = {name: str(got) for part in (documents, data, text, programs) for name, got in part()}
licences = {each.name: licence(each) for each in metadata.distributions()}
Path("report.json").write_text(json.dumps({"results": results, "licences": licences}))
