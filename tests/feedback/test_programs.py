import pytest

from benchmarks.failing_programs import PROGRAMS
from benchmarks.feedback import measure

LIBRARY_FRAMES = ("site-packages", 'File "/usr/', "IPython", "node:internal", "/srv/")
CASES = [
    pytest.param(language, program, id=f"{language}-{program.name}")
    for language, programs in PROGRAMS.items()
    for program in programs
]


@pytest.mark.parametrize(("language", "program"), CASES)
def test_the_cause_is_kept_and_the_noise_is_not(client, language, program):
    status, _, feedback, missing = measure(client.session(language=language), program)
    assert not missing, feedback
    assert status != "ok" and feedback.startswith(status)
    assert len(feedback) <= 4000
    assert not [noise for noise in (*LIBRARY_FRAMES, "\x1b", "\r") if noise in feedback], feedback


def test_the_third_failure_in_a_row_asks_for_another_approach(session):
    told = ["another approach" in session.run("1 / 0")["feedback"] for _ in range(3)]
    assert told == [False, False, True]


def test_a_cell_that_waits_says_why(session):
    session.start("import time; print('began', flush=True); time.sleep(60)")
    assert session.submit("1").json()["feedback"].startswith("queued behind a running cell")
    session.do("interrupt")


def test_files_and_images_are_named_and_their_bytes_left_out(session):
    feedback = session.run(
        "from PIL import Image\nopen('out.csv', 'w').write('a,b')\n"
        "display(Image.new('RGB', (9, 9)))"
    )["feedback"]
    assert "image-1.png" in feedback and "out.csv (3 bytes)" in feedback
    assert "iVBOR" not in feedback
