"""A pooled kernel has run a cell of the server's, and nothing may show it."""

from tests.harness import eventually

TRACES = """
shell = get_ipython()
history = shell.history_manager
print(shell.execution_count, sorted(globals()), sorted(shell.user_ns_hidden), len(In), Out)
print([_, __, ___, _i, _ii, _iii], dict(history.outputs), history.output_hist_reprs)
print([entry[:2] for entry in history.get_tail(include_latest=True)], len(In[1]))
open("made.txt", "w").write("made")
"""


def test_a_rehearsed_kernel_is_like_one_that_has_run_nothing(own_server, client):
    pooled = own_server(pool__languages=["python"], pool__min=1, pool__max=1).client
    eventually(lambda: pooled.get("/healthz").json()["warm"].get("python"), 90)
    rehearsed, plain = pooled.execute(TRACES), client.execute(TRACES)
    assert rehearsed["status"] == "ok", rehearsed["feedback"]
    for field in ("stdout", "stderr", "result", "variables"):
        assert rehearsed[field] == plain[field]
    assert [artifact["name"] for artifact in rehearsed["artifacts"]] == ["made.txt"]
