from tests.harness import eventually
from tests.ui.firefox import ENTER, RIGHT, SHIFT, launch

CODE = "import ipywidgets; n = ipywidgets.IntSlider(7); display(n); print(6 * 7)"


def test_a_cell_runs_in_firefox_and_its_widget_works(server, session, tmp_path):
    def text_of(selector):
        return firefox.value(f"document.querySelector({selector!r}).textContent")

    with launch(tmp_path) as firefox:
        firefox.visit(f"{server.url}/?token={session.client.token}#{session.id}")
        eventually(lambda: firefox.value("document.activeElement.matches('.cm-content')"))
        firefox.press(*CODE, SHIFT + ENTER)
        eventually(lambda: text_of(".cell.ran .outputs pre") == "42\n")
        eventually(lambda: text_of(".saved") == "Saved")
        assert [version["code"] for version in session.versions()] == [CODE]

        slider = "document.querySelector('[role=slider]')"
        frame = firefox.frame_with(f"origin === 'null' && ({slider}.focus(), true)")
        firefox.press(RIGHT, context=frame)
        eventually(lambda: session.value("n.value") == "8")
