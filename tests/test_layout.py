import re

import pytest

from builders import ROOT

MAY_IMPORT = {
    "proto": set(),
    "rules": set(),
    "cache": set(),
    "sandbox": set(),
    "oracle": {"rules", "cache", "sandbox"},
    "clients": set(),
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_what_it_may(folder):
    source = "\n".join(path.read_text() for path in (ROOT / folder).rglob("*.py"))
    imported = set(re.findall(r"(?:from|import) skill_oracle(?:\.| import )(\w+)", source))
    assert imported
    assert imported <= MAY_IMPORT[folder] | {folder, "proto", "v1"}
