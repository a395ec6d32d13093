"""The tools that run shell commands, and those that use a command to write or edit a file."""

import asyncio
import json
import shlex
from typing import Annotated

from pydantic import AfterValidator, AliasChoices, BaseModel, Field

from kernelgate.errors import Conflict, InvalidField
from kernelgate.feedback.text import plain, shorten
from kernelgate.gateway.model import paging
from kernelgate.gateway.model.context import ToolContext
from kernelgate.gateway.model.files import MAX_PATH_CHARS, in_workdir, session_for
from kernelgate.gateway.model.results import CellReply, reply_for
from kernelgate.gateway.model.tool import ModelTools, SessionArguments, ToolReply
from kernelgate.guest.names import unescape
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import (
    MAX_STDIN_BYTES,
    Command,
    CommandQuery,
    CommandRequest,
    Directory,
    Stdin,
    Text,
)
from kernelgate.schemas.executions import Artifact, Name, SessionChoice, Status
from kernelgate.schemas.files import check_relative
from kernelgate.schemas.limits import Amount

tools = ModelTools()

_EDITOR = "python3 -IS /srv/kernelgate/guest/editor.py"
_FIRST_OUTPUT_S = 2
"""A background command is watched this long, so that the first reply shows an early failure."""
_EDIT_WAIT_S = 20
"""An edit is waited for at least this long, since only its own reply can be a refusal."""
_LISTED_CHARS = 200

Path = Annotated[
    str,
    Field(min_length=1, max_length=MAX_PATH_CHARS, description="Within /mnt/data."),
    AfterValidator(lambda path: check_relative(in_workdir(path))),
]


class NotEdited(Conflict):
    """A file could not be written or edited, and the message says why."""

    code = "not_edited"


class CommandArguments(SessionArguments):
    """The arguments of `run_command`."""

    command: Text = Field(description="For bash. Each call has a new shell.")
    cwd: Directory | None = Field(None, description="By default /mnt/data.")
    stdin: Stdin | None = Field(None, description="By default it is empty.")
    timeout_s: Amount | None = Field(None, description="Seconds, in place of the usual limit.")
    atomic: bool = Field(False, description="If it fails, files go back to how they were.")
    background: bool = Field(
        False, description="For a server or a long job: it runs on beside later calls."
    )


class CommandIdArguments(SessionArguments):
    """The arguments that name a command."""

    command_id: Name = Field(description="From run_command.")


class ReadCommandArguments(CommandIdArguments):
    """The arguments of `read_command`."""

    offset: int = Field(0, ge=0, lt=2**62, description="`next_offset`, for only newer output.")
    wait_s: float = Field(0, ge=0, description="Seconds to wait for it to end.")


class WriteArguments(SessionArguments):
    """The arguments of `write_file`."""

    path: Path
    content: Stdin = Field(description="The whole text, at most 1 MB.")


class EditArguments(SessionArguments):
    """The arguments of `edit_file`, also under the names that models know from other tools."""

    path: Path
    old_text: str = Field(
        min_length=1,
        validation_alias=AliasChoices("old_text", "old", "old_string", "old_str"),
        description="Exactly as it is in the file, where it must occur once.",
    )
    new_text: str = Field(
        validation_alias=AliasChoices("new_text", "new", "new_string", "new_str"),
        description="What takes its place.",
    )


class CommandProgress(ToolReply):
    """A command's status and its output so far."""

    status: Status
    feedback: str
    session_id: str
    command_id: str
    exit_code: int | None
    next_offset: int | None = None


class CommandReply(CommandProgress):
    """The reply of `run_command`, in the foreground or the background."""

    links_files = True

    # Only a command in the foreground has these.
    execution_id: str = ""
    version: int | None = None
    artifacts: list[Artifact] = Field(default_factory=list)
    undone: bool = False


class _ForegroundReply(CellReply, CommandReply):
    """The reply for a foreground command, which is also an execution's."""


class ListedCommand(BaseModel):
    """One command that is still running."""

    command_id: str
    command: str
    background: bool


class CommandList(ToolReply):
    """The reply of `list_commands`."""

    session_id: str
    commands: list[ListedCommand]


@tools.add("POST", "/plugin/commands", "runs")
async def run_command(context: ToolContext, arguments: CommandArguments) -> CommandReply:
    """Run a shell command in the session's sandbox, with its files. It gives the exit code, and is
    a version that rollback can undo, unless it runs in the background.
    """
    if arguments.background and arguments.atomic:
        raise InvalidField("atomic", "a background command makes no version, and cannot be undone")
    where = await _choose_session(context, arguments)
    wait_s = context.wait_s
    if arguments.background:
        session_id = where.session_id or await session_for(context, where.language)
        where, wait_s = SessionChoice(session_id=session_id), min(wait_s, _FIRST_OUTPUT_S)
    request = CommandRequest(
        **arguments.model_dump(exclude={"session_id", "language"}), wait_s=wait_s
    )
    command = await context.call(op.RunCommand(where, request, resendable=context.resendable))
    if command.background:
        return CommandReply(**(await _progress(context, command)).fields())
    shown = await reply_for(context, command, atomic=arguments.atomic)
    result = _ForegroundReply(**shown.fields(), command_id=command.id, exit_code=command.exit_code)
    result.linked.extend(shown.linked)
    return result


@tools.add("GET", "/plugin/commands/{command_id}", "reads")
async def read_command(context: ToolContext, arguments: ReadCommandArguments) -> CommandProgress:
    """Get the status and output of a background command."""
    session_id = await context.session_id(arguments.session_id, arguments.language)
    wait_s = min(arguments.wait_s, context.wait_s)
    query = CommandQuery(offset=arguments.offset, wait_s=wait_s)
    read = op.ReadCommand(session_id, arguments.command_id, query)
    return await _progress(context, await context.call(read))


@tools.add("POST", "/plugin/stop", "writes")
async def stop_command(context: ToolContext, arguments: CommandIdArguments) -> CommandProgress:
    """Stop a command and all that it has started."""
    session_id = await context.session_id(arguments.session_id, arguments.language)
    stop = op.StopCommand(session_id, arguments.command_id)
    return await _progress(context, await context.call(stop))


@tools.add("GET", "/plugin/commands", "reads")
async def list_commands(context: ToolContext, arguments: SessionArguments) -> CommandList:
    """List the commands that are still running."""
    session_id = await context.session_id(arguments.session_id, arguments.language)
    running = await context.call(op.ListCommands(session_id))
    listed = (
        ListedCommand(
            command_id=each.id,
            command=shorten(context.redactor.text(plain(each.command)), _LISTED_CHARS),
            background=each.background,
        )
        for each in running.commands
        if not each.terminal
    )
    return CommandList(
        session_id=session_id, commands=await asyncio.to_thread(paging.take_page, listed)
    )


@tools.add("POST", "/plugin/file", "writes")
async def write_file(context: ToolContext, arguments: WriteArguments) -> CellReply:
    """Make or replace a text file in /mnt/data, and its folders. It usually takes no iteration,
    and rollback can undo it.
    """
    return await _run_editor(context, arguments, "write", arguments.content)


@tools.add("POST", "/plugin/file/edit", "writes")
async def edit_file(context: ToolContext, arguments: EditArguments) -> CellReply:
    """Replace one exact passage of a file in /mnt/data, or learn why that is not possible. It
    usually takes no iteration, and rollback can undo it.
    """
    passages = json.dumps(
        {"old": arguments.old_text, "new": arguments.new_text}, ensure_ascii=False
    )
    if len(passages.encode()) > MAX_STDIN_BYTES:
        raise InvalidField("new_text", f"with old_text, is over {MAX_STDIN_BYTES} bytes")
    return await _run_editor(context, arguments, "edit", passages)


async def _run_editor(
    context: ToolContext, arguments: WriteArguments | EditArguments, action: str, stdin: str
) -> CellReply:
    """Changes a file by a command and not an upload, so it takes its turn and can be undone."""
    request = CommandRequest(
        command=f"{_EDITOR} {action} {_shell_word(arguments.path)}",
        stdin=stdin,
        wait_s=max(context.wait_s, _EDIT_WAIT_S),
    )
    where = await _choose_session(context, arguments)
    done = await context.call(
        op.RunCommand(where, request, resendable=context.resendable, counted=False)
    )
    if done.status == "error" and not done.state_change:
        await context.call(op.MarkDelivered(done.id))
        raise NotEdited(plain(done.stderr).strip().removesuffix("."), session_id=done.session_id)
    return await reply_for(context, done)


def _shell_word(path: str) -> str:
    """Quotes a path for bash. A name that is not UTF-8 is spelled out byte by byte."""
    if (name := unescape(path)) == path:
        return shlex.quote(path)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in name.encode(errors="surrogateescape")) + "'"


async def _choose_session(context: ToolContext, arguments: SessionArguments) -> SessionChoice:
    """Chooses a command's session. By default it is where the conversation's last code went."""
    language = arguments.language
    if not (arguments.session_id or language) and (
        last := await context.conversation_session(None)
    ):
        language = last.language
    return SessionChoice(
        session_id=arguments.session_id, conversation_id=context.conversation_id, language=language
    )


async def _progress(context: ToolContext, command: Command) -> CommandProgress:
    return CommandProgress(
        status=command.stored_status,
        feedback=(await reply_for(context, command)).feedback,
        session_id=command.session_id,
        command_id=command.id,
        exit_code=command.exit_code,
        next_offset=command.next_offset,
    )
