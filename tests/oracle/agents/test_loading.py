import pytest

from builders import write_files
from skill_oracle.oracle.agents.agent import passages
from skill_oracle.oracle.agents.claude_manifest import loadable
from skill_oracle.oracle.skills.skill import parse
from skill_oracle.proto import bundle
from skill_oracle.sandbox.proxy.formats import carries


@pytest.mark.parametrize(
    ("written", "installed"),
    [
        (rb"$0 $12 $ARGUMENTS $ARGUMENTS[0] \\$1", rb"\$0 \$12 \$ARGUMENTS \$ARGUMENTS[0] \\\$1"),
        (rb"\$1 $1st $HOME ${1} ${CLAUDE_SKILL_DIR} user-invocable: false", None),
        (b"---\narguments: a b\n---\n$a $ab $b.", b"---\narguments: a b\n---\n\\$a $ab \\$b."),
        (b"---\nhooks: echo $1\narguments: [[\n---\ncaf\xe9", None),
        (
            b"\xef\xbb\xbf---\r\n'user-invocable':\r\n  False # no\r\nname: a\r\n---\r\n$1\r\n",
            b"\xef\xbb\xbf---\r\nuser-invocable: true\r\nname: a\r\n---\r\n\\$1\r\n",
        ),
    ],
)
def test_claude_codes_copy_differs_only_in_what_its_slash_command_would_change_or_refuse(written, installed):
    assert loadable(written) == (installed or written)


@pytest.mark.parametrize(
    ("written", "sent", "loaded"),
    [
        ("Sum with awk '{s+=$2}' first.", "Sum with awk '{s+=$2}' first.", True),
        ("Sum with awk '{s+=$2}' first.", "Sum with awk '{s+=the}' first.", False),
        ("Fix this issue:\n$ARGUMENTS", "Fix this issue:\n", False),
        ("Fix this issue:\n$0", "Fix this issue:\nApply", False),
        ("It costs \\$5 in ${CLAUDE_SKILL_DIR}/x: !`date`", "It costs $5 in /skill/x: today", True),
        ("$0", "Any other text with $0.", False),
    ],
)
def test_a_placeholder_that_was_filled_is_no_proof_of_loading(written, sent, loaded, tmp_path):
    skill = parse(bundle.pack(write_files(tmp_path, {"SKILL.md": written})), "skill")
    assert carries({"input": sent}, passages(skill, "/skill")) == loaded
