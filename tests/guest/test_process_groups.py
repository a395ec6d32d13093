def test_a_command_does_not_lead_its_process_group_and_has_it_to_itself(session):
    for start in ("setsid", "exec setsid"):
        ran = session.do("commands", command=f"{start} sh -c 'sleep 0.3; echo hi; exit 4'")
        assert (ran["stdout"], ran["exit_code"]) == ("hi\n", 4)
    beside = session.post("commands", command="sleep 900", background=True).json()
    assert session.do("commands", command="kill 0; sleep 900")["exit_code"] == 143
    assert session.do("commands", command=f"kill -0 {beside['pid']}")["exit_code"] == 0
