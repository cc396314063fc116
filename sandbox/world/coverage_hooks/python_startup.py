"""Runs inside a trial, as `sitecustomize`, and loads the reporter when the skill's code first starts.

It also reports whether each TLS connection checks its certificate, whichever library asks `ssl` for it.

Every Python process compiles this file, so it is short and imports only what the interpreter has already loaded.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

# Python sets aside 0, 1, 2 and 5 for debuggers, coverage tools, profilers and optimisers.
TOOL = 4


def report_tls(frame: "FrameType", folder: str) -> None:
    """`frame` is that of `SSLContext.wrap_socket` or `wrap_bio`."""
    given = frame.f_locals
    context, name = given["self"], given["server_hostname"] or ""
    verifies, checks_name = context.verify_mode, context.check_hostname
    while frame.f_back:
        frame = frame.f_back
        # urllib3 may switch the context's check of the name off, and compare the name itself.
        if "/urllib3/" in frame.f_code.co_filename:
            checks_name = True
            verifies = verifies and frame.f_locals.get("assert_hostname") is not False
        # The trial's REQUESTS_CA_BUNDLE overrides a session's `verify = False`, which holds on other machines.
        if frame.f_code.co_name == "request" and frame.f_code.co_filename.endswith("/requests/sessions.py"):
            call = frame.f_locals
            verifies = verifies and not (call.get("verify") is None and call["self"].verify is False)
    if not given["server_side"]:
        name = (name if isinstance(name, bytes) else name.encode("idna")).decode()
        os.access(f"{folder}{int(bool(verifies and checks_name))}:{name}", os.F_OK)


def install(settings: "dict[str, Any]") -> None:
    monitoring, loader = vars(sys)["monitoring"], globals()["__loader__"]
    standard = os.path.dirname(os.__file__) + "/"
    paths: dict[str, str] = {}
    reporter: dict[str, Any] = {}

    def skill_path(name: str) -> str:
        if not name.startswith(("<", standard)):
            # Following links takes system calls, which installed packages are spared.
            path = name if "-packages/" in name else os.path.realpath(name)
            if path.startswith(settings["folders"]) or path in settings["sources"]:
                return path
        return ""

    def started(code: "CodeType", offset: int) -> object:
        try:
            if code.co_name in ("wrap_socket", "wrap_bio") and code.co_filename == standard + "ssl.py":
                report_tls(sys._getframe(1), settings["tls_marks"])
                return None
            if (path := paths.get(code.co_filename)) is None:
                path = paths[code.co_filename] = skill_path(code.co_filename)
            if path:
                if not reporter:
                    names: dict[str, Any] = {"__name__": __name__}
                    exec(loader.get_data("reporter.txt"), names)
                    reporter.setdefault("one", names["Reporter"](monitoring, TOOL, settings))
                reporter["one"].watch(code, path)
        except Exception:
            pass  # The script must go on as it would without the hook. Its code then counts as not run.
        return monitoring.DISABLE

    monitoring.use_tool_id(TOOL, "site")
    monitoring.register_callback(TOOL, monitoring.events.PY_START, started)
    monitoring.set_events(TOOL, monitoring.events.PY_START)

    # The image's own `sitecustomize`, which this one hides, still runs.
    finder = sys.modules["_frozen_importlib_external"].PathFinder
    if (
        hidden := finder.find_spec(__name__, [entry for entry in sys.path if entry != loader.archive])
    ) and hidden.loader:
        sys.modules[__name__] = sys.modules["_frozen_importlib"].module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])
