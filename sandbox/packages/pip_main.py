"""pip, as a program of its own that resolves for the sandbox's Python and cannot run a package's code.

    pip_main.py download WISHES ARGUMENTS pip's own command; WISHES is JSON, with `refuse`, `prefer` and `system`
    pip_main.py files NAME                prints the files that the index lists, as JSON
    pip_main.py files NAME FILE TARGET    saves one of them

pip has no command that lists files, and none that saves a source package without running its setup.py. So `files`
extends `pip index`, which keeps the operator's indexes, credentials, proxy and CA. A request that got no proper
answer makes the exit status NO_ANSWER, since pip itself reports that as a package that does not exist.
"""

import atexit
import fnmatch
import gc
import json
import os
import shutil
import sys
from typing import Any

NO_ANSWER, REFUSED = 75, 77
PYTHON = "3.13"
_PYTHON_MARKERS = {
    "python_version": PYTHON,
    "python_full_version": f"{PYTHON}.5",
    "implementation_version": f"{PYTHON}.5",
}
# These kinds of link are usable on some Python or platform. The trial's own client chooses among them.
_USABLE = ("candidate", "platform_mismatch", "requires_python_mismatch", "yanked")


def _start_no_program(event: str, _: object) -> None:
    """pip runs every build in a child process, and a dependency given by URL is built despite --only-binary."""
    if event in ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system", "os.fork"):
        raise PermissionError("a package would have to be built, and no package's code runs outside a sandbox")


def _record_failures(failures: list[str]) -> None:
    from pip._internal.network.session import PipSession

    request = PipSession.request

    def recorded(*arguments: Any, **options: Any) -> Any:
        try:
            response = request(*arguments, **options)
        except Exception as error:
            failures.append(f"{error} {error.__cause__ or error.__context__ or ''}")
            raise
        if response.status_code >= 400 and response.status_code not in (404, 410):
            failures.append(f"HTTP {response.status_code} for {response.url}")
        return response

    setattr(PipSession, "request", recorded)  # noqa: B010


def _steer(refuse: list[str], prefer: dict[str, str]) -> None:
    from pip._internal.index.package_finder import CandidateEvaluator, PackageFinder
    from pip._vendor.packaging.utils import canonicalize_name

    find, rank = PackageFinder.find_all_candidates, CandidateEvaluator._sort_key

    def find_unless_refused(finder: Any, project_name: str) -> Any:
        name = canonicalize_name(project_name)
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in refuse):
            print(f"\n{name}", flush=True)
            # pip would catch any exception.
            os._exit(REFUSED)
        return find(finder, project_name)

    def rank_preferred(evaluator: Any, candidate: Any) -> Any:
        return prefer.get(canonicalize_name(candidate.name)) == str(candidate.version), rank(evaluator, candidate)

    setattr(PackageFinder, "find_all_candidates", find_unless_refused)  # noqa: B010
    setattr(CandidateEvaluator, "_sort_key", rank_preferred)  # noqa: B010


def _download(wishes: str, *arguments: str) -> int:
    from pip._internal.cli.main import main as pip
    from pip._vendor.packaging import markers

    wished = json.loads(wishes)
    # --python-version and --platform choose wheels, but leave markers to the Python that runs pip.
    environment = {**markers.default_environment(), **_PYTHON_MARKERS, **wished["system"]}
    setattr(markers, "default_environment", environment.copy)  # noqa: B010
    _steer(wished["refuse"], wished["prefer"])
    return pip(["download", *arguments])


def _links(finder: Any, name: str) -> dict[str, Any]:
    links: dict[str, Any] = {}

    def collect(link_evaluator: Any, links_found: Any = (), **named: Any) -> list[Any]:
        for link in named.get("links", links_found):
            if not link.is_vcs and link_evaluator.evaluate_link(link)[0].name in _USABLE:
                links.setdefault(link.filename, link)
        return []

    finder.evaluate_links = collect
    finder.find_all_candidates(name)
    return links


def _describe(link: Any) -> dict[str, Any]:
    uploaded = getattr(link, "upload_time", None)
    return {
        "filename": link.filename,
        "sha256": link.hash if link.hash_name == "sha256" else "",
        "requires_python": link.requires_python or "",
        "yanked": link.is_yanked,
        "uploaded": uploaded.isoformat() if uploaded else "",
    }


def _files(name: str, filename: str = "", target: str = "") -> int:
    from pip._internal.commands.index import IndexCommand

    class FilesCommand(IndexCommand):
        """`pip index`, with the files in place of the versions."""

        def run(self, options: Any, args: list[str]) -> int:
            with self._build_session(options) as session:
                links = _links(self._build_package_finder(options, session), name)
                if not filename:
                    print(json.dumps(list(map(_describe, links.values()))))
                elif filename in links:
                    url, headers = links[filename].url_without_fragment, {"Accept-Encoding": "identity"}
                    response = session.get(url, headers=headers, stream=True)
                    if response.status_code == 200:
                        with open(target, "wb") as file:
                            shutil.copyfileobj(response.raw, file)
            return 0

    return FilesCommand("index", "").main(["--quiet", "--no-cache-dir"])


def main(command: str, *arguments: str) -> int:
    # With the default threshold, loading pip spends much of its time on garbage collection.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    failures: list[str] = []
    sys.addaudithook(_start_no_program)
    _record_failures(failures)
    status = _download(*arguments) if command == "download" else _files(*arguments)
    if failures and (status or command == "files"):
        print(failures[0], file=sys.stderr)
        return NO_ANSWER
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
