"""Answers the requests of a Go session."""

import base64
import math
import os
import re

from kernelgate.guest.kernel import BaseKernel, Content, code_of, cursor_of
from kernelgate.guest.message import RawMessage
from kernelgate_go import compiler, failures
from kernelgate_go.process import GoProcess

_MAX_CHANGED = 20
_MAX_LISTED = 500
_SELECTOR = re.compile(r"[\w.]*\Z")


class GoKernel(BaseKernel):
    """Compiles each cell against the earlier cells' declarations, and has the Go process run it."""

    def __init__(self, connection_file: str) -> None:
        super().__init__(connection_file)
        self._process = GoProcess(lambda data: self.publish("display_data", data))
        self._session: Content = {}
        """What the cells have declared, as go-cell last described it."""
        self._reseed(Global=os.urandom(32))

    def info(self) -> Content:
        with open("/usr/lib/go/VERSION") as file:
            version = file.readline().strip().removeprefix("go")
        language = {"name": "go", "mimetype": "text/x-go", "file_extension": ".go"}
        return {
            "implementation": "kernelgate-go",
            "implementation_version": "1.0.0",
            "banner": f"Go {version}",
            "language_info": language | {"version": version},
        }

    def idle_until(self, descriptor: int) -> None:
        self._process.idle_until(descriptor)

    def answer(self, request: RawMessage) -> Content:
        content = request.content
        match request.type:
            case "complete_request":
                return self._complete(request)
            case "inspect_request":
                return self._inspect(request)
            case "is_complete_request":
                if compiler.go_cell("is_complete", {}, code_of(request)):
                    return {"status": "complete"}
                return {"status": "incomplete", "indent": "\t"}
            case "kernelgate_variables_request":
                listed = self._describe(list(self._types())[-_MAX_LISTED:])
                return {"status": "ok", "variables": listed}
            case "kernelgate_environment_request":
                values = {name: str(text) for name, text in dict(content.get("set", {})).items()}
                self._process.ask(Setenv=dict.fromkeys(map(str, content.get("unset", []))) | values)
            case "kernelgate_refresh_request":
                seed = int(content["seed"], 16).to_bytes(32)
                self._reseed(Global=seed, Runtime=os.urandom(32))
            case "kernelgate_restored_request":
                self._reseed(Runtime=os.urandom(32))
            case _:
                return super().answer(request)
        return {"status": "ok"}

    def run_cell(self, name: str, request: RawMessage) -> Content:
        unchanged: Content = {"variables": [], "deleted_variables": []}
        code = code_of(request)
        with compiler.build_directory():
            # If something holds a type with its old methods, the cell's own types become new ones.
            for new_types in (False, True):
                plan = compiler.go_cell(
                    "compile", self._session, code, File=name, NewTypes=new_types
                )
                if "problems" in plan:
                    return unchanged | failures.not_compiled(plan["problems"])
                if "is_program" in plan:
                    situation = self._process.ask(Situation=True)
                    return unchanged | compiler.run_program(code, **situation)
                if not (holders := self._holders_of_changed_types(plan)):
                    return self._run_plan(name, plan, is_check=bool(request.content.get("check")))
        return unchanged | failures.methods_in_use(plan["changed_types"], holders)

    def _holders_of_changed_types(self, plan: Content) -> list[str]:
        """Returns the variables that would keep using the methods that this cell replaces."""
        if not plan["changed_types"]:
            return []
        query = {
            "Types": plan["changed_types"],
            "Suspects": plan["suspects"],
            "Variables": list(plan["session"]["variables"]),
        }
        return list(self._process.ask(Holders=query))

    def _run_plan(self, name: str, plan: Content, *, is_check: bool) -> Content:
        """Runs a compiled cell, records what it declared, and returns the reply's fields."""
        known = self._types()
        with compiler.in_memory(plan["libraries"][-1]):
            outcome = self._process.ask(Run=plan["libraries"])
        if "not_loaded" in outcome:
            raise OSError(f"the compiled cell could not be loaded: {outcome['not_loaded']}")
        self._session, reached = plan["session"], outcome.get("declared", [])
        self._session["variables"] |= {each: plan["declares"][each] for each in reached}
        error, existing = failures.of_cell(name, outcome), self._types()
        failed_at = error.get("line") or math.inf
        changed = [
            each["name"]
            for each in plan["touched"] or []
            if each["name"] in reached or (each["name"] in existing and each["line"] < failed_at)
        ]
        reply = {
            "result": outcome.get("result"),
            "warnings": plan["warnings"] or [],
            "deleted_variables": [each for each in known if each not in existing][:_MAX_CHANGED],
            "variables": [
                {field: each[field] for field in ("name", "type", "shape")}
                for each in self._describe(changed[:_MAX_CHANGED])
            ],
        }
        if is_check and not error and not outcome["is_true"]:
            reply |= _verdict(reply["result"], hides_value=plan["hides_value"])
        return reply | error

    def _types(self) -> dict[str, str]:
        """Returns the type of each top-level name that has a value."""
        variables = self._session.get("variables", {})
        shown = {name: record["shown"] for name, record in variables.items()}
        return dict(self._session.get("names", {})) | shown

    def _describe(self, names: list[str]) -> list[Content]:
        types, variables = self._types(), self._session.get("variables", {})
        values = self._process.ask(Describe=[name for name in names if name in variables])
        described = []
        for name in names:
            value = values.get(name, {})
            length, preview = value.get("length"), value.get("preview") or None
            shape = None if length is None else str(length)
            described.append(
                {"name": name[:100], "type": types[name][:100], "shape": shape, "value": preview}
            )
        return described

    def _complete(self, request: RawMessage) -> Content:
        selector, cursor = _selector_before_cursor(request), cursor_of(request)
        return {
            "status": "ok",
            "matches": compiler.go_cell("complete", self._session, selector),
            "cursor_start": cursor - len(selector.rpartition(".")[2]),
            "cursor_end": cursor,
            "metadata": {},
        }

    def _inspect(self, request: RawMessage) -> Content:
        rest = re.split(r"\W", code_of(request)[cursor_of(request) :], maxsplit=1)[0]
        name, types = _selector_before_cursor(request) + rest, self._types()
        data = {"text/plain": f"{name} {types[name]}"} if name in types else {}
        return {"status": "ok", "found": bool(data), "data": data, "metadata": {}}

    def _reseed(self, **seeds: bytes) -> None:
        """Seeds the generators. `image/live/random.go` says which ones each seed is for."""
        self._process.ask(Reseed={k: base64.b64encode(v).decode() for k, v in seeds.items()})


def _verdict(result: Content | None, *, hides_value: bool) -> Content:
    """Returns the reply's fields that fail a check which the host would pass by its text."""
    if hides_value:
        reason = "It ends with a call that prints. End it with the condition itself."
    elif result and result["data"].get("text/plain") == "true":
        reason = "Its value is not a bool, although it prints as true."
    else:
        return {}
    return {"check": {"passed": False, "reason": reason}}


def _selector_before_cursor(request: RawMessage) -> str:
    selector = _SELECTOR.search(code_of(request)[: cursor_of(request)][-200:])
    return selector[0] if selector else ""
