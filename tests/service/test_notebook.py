import nbformat

from kernelgate.service import notebook


def test_a_session_whose_language_was_removed_exports_a_valid_notebook():
    raw = notebook.opening("cobol", None, "the-session") + notebook.CLOSING
    exported = nbformat.reads(raw.decode(), 4)
    nbformat.validate(exported)
    assert exported.metadata.kernelspec.name == exported.metadata.language_info.name == "cobol"
