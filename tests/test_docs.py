import re
import subprocess

import pytest

import needs
from builders import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@needs.conda
def test_grpcurl_lists_and_calls_the_service_as_the_docs_show(address):
    (script,) = re.findall(r"(?s)## grpcurl\n\n```sh\n(.*?)```", (ROOT / "docs/grpc-api.md").read_text())
    script = script.replace("127.0.0.1:50051", address.replace("unix:", "unix://"))
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
    assert done.stdout.startswith("grpc.health.v1.Health\n") and "skill_oracle.v1.OracleService\n" in done.stdout
    assert '"decision": "DECISION_REJECT"' in done.stdout and "privilege_escalation" in done.stdout, done.stderr


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [one for one in targets if not one[0].exists() or (one[1] and one[1] not in anchors(one[0]))] == []
