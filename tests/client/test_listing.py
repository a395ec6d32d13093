from kernelgate.client import asynchronous


def test_sessions_are_listed_newest_first_across_pages(sdk, client, monkeypatch):
    monkeypatch.setattr(asynchronous, "_SESSIONS_PER_PAGE", 1)
    first, second = (client.session(conversation_id="listed") for _ in range(2))
    client.delete(first.path)
    listed = sdk.sessions(conversation_id="listed")
    assert [(each.id, each.state) for each in listed] == [(second.id, "idle"), (first.id, "ended")]
    assert [each.id for each in sdk.sessions(conversation_id="listed", open=True)] == [second.id]
    assert sdk.sessions(conversation_id="never used") == []
