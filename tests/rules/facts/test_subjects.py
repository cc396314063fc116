import pytest

from skill_oracle.rules import examples, loading

RULES = loading.load((), (), {}, "")


@pytest.mark.parametrize(
    ("line", "subjects"),
    [
        ("sudo -n true", ["sudo true"]),
        ("sudo -l", ["sudo"]),
        ("sudo sed -i s/a/b/ app.py /tmp/notes", ["sudo sed"]),
        ("sudo sed -i s/a/b/ /etc/hosts ../etc/fstab", ["sudo sed on /etc/fstab", "sudo sed on /etc/hosts"]),
        ("sudo -nu root A=1 env -u B timeout 5 nice -n 3 dd of=/etc/hosts", ["sudo dd on /etc/hosts"]),
        ("sudo bash -ec 'true; if id; then echo x >>/etc/a; fi'", ["sudo echo on /etc/a", "sudo id", "sudo true"]),
        ("""sudo sh -c "echo 'unclosed" """, ["sudo sh"]),
        ("su root -c 'id | tee /etc/a'", ["su id", "su tee on /etc/a"]),
        ("su --command=id", ["su id"]),
        ("runuser -u root -- grep -c x a", ["runuser grep"]),
        ("pkexec --user root id", ["pkexec id"]),
        ("unshare -r id", ["unshare id"]),
        ("sudoedit /etc/hosts", ["sudoedit on /etc/hosts"]),
    ],
)
def test_a_privileged_command_is_known_by_its_programs_and_the_paths_that_they_name(line, subjects):
    findings = RULES.judge(*examples.build([line])).findings
    assert sorted(one.subject for one in findings if one.violation_class.startswith("privilege_")) == subjects
