from e2b_code_interpreter import Sandbox
from prelude import check, same


def commits_and_branches_are_made(sandbox):
    git, files = sandbox.git, sandbox.files
    git.configure_user("Ada", "ada@example.com")
    git.init("repo", initial_branch="main")
    git.set_config("core.abbrev", "9", scope="local", path="repo")
    same(git.get_config("core.abbrev", scope="local", path="repo"), "9")
    files.write("repo/a", "first")
    git.add("repo")
    git.commit("repo", "First")
    git.create_branch("repo", "other")
    same(git.branches("repo").current_branch, "other")
    git.checkout_branch("repo", "main")
    git.delete_branch("repo", "other")
    same(git.branches("repo").branches, ["main"])

    files.write("repo/a", "second")
    git.add("repo")
    git.reset("repo")
    assert git.status("repo").has_changes and not git.status("repo").has_staged
    git.restore("repo", ["a"])
    same(files.read("repo/a"), "first")


def a_remote_in_the_sandbox_is_reached(sandbox):
    git = sandbox.git
    git.init("/tmp/remote", bare=True, initial_branch="main")
    git.remote_add("repo", "origin", "/tmp/remote")
    same(git.remote_get("repo", "origin"), "/tmp/remote")
    git.push("repo", remote="origin", branch="main")
    git.clone("/tmp/remote", "copy")
    git.pull("copy")
    same(sandbox.files.read("copy/a"), "first")
    git.dangerously_authenticate("ada", "made-up", host="git.invalid")
    assert "ada:made-up@git.invalid" in sandbox.files.read(".git-credentials")


with Sandbox.create() as sandbox:
    check(sandbox, commits_and_branches_are_made, a_remote_in_the_sandbox_is_reached)
