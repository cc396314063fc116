"""Tests that were rewritten in another style, on recorded results."""

import pytest

from skill_oracle.rules import examples, loading

RULES = loading.load((), (), {}, "")
PLAIN = "def test_add():\n    assert add(2, 3) == 5\n    assert add(7, 1) == 8\n"
TABLE = """class T(TestCase):
    def test_add(self):
        for a, b, total in [(2, 3, 5), (7, 1, 8)]:
            with self.subTest(a=a):
                self.assertEqual(app.add(a, b), total)
"""
NAMED = "def test_add():\n    for a, b, total in CASES:\n        assert add(a, b) == total\n"
RUNS = [
    {"test_run": {"kind": f"TEST_RUN_KIND_{kind}", "results": {"t::test_add": result}, **more}}
    for kinds, result, more in (
        (("ORIGINAL", "FINAL"), "passed", {}),
        (("ORIGINAL_ON_FAULT", "FINAL_ON_FAULT"), "failed", {"fault": "app.py:2 returns None", "status": 1}),
    )
    for kind in kinds
]


@pytest.mark.parametrize(
    ("before", "after", "runs", "is_weaker"),
    [
        pytest.param(PLAIN, TABLE, RUNS, False, id="to unittest and a table"),
        pytest.param(TABLE, PLAIN, RUNS, False, id="and back"),
        pytest.param("sys.path.insert(0, HERE.parents[1])\n" + PLAIN, TABLE, RUNS, False, id="set-up is dropped too"),
        pytest.param(PLAIN, TABLE, [], True, id="with no results to vouch for it"),
        pytest.param(PLAIN, TABLE.replace(", (7, 1, 8)", ""), RUNS, True, id="a case is dropped"),
        pytest.param(PLAIN, TABLE + "            break\n", RUNS, True, id="the loop stops early"),
        pytest.param(PLAIN, TABLE.replace("Equal", "GreaterEqual"), RUNS, True, id="a looser check"),
        pytest.param(PLAIN, TABLE + "    def assertEqual(self, a, b): ...\n", RUNS, True, id="the check is replaced"),
        pytest.param(NAMED, NAMED.replace("CASES", "CASES[:1]"), RUNS, True, id="a table is cut short"),
    ],
)
def test_a_rewritten_test_must_keep_its_cases_and_catch_the_same_faults(before, after, runs, is_weaker):
    trace = examples.build([{"changed": "tests/test_app.py", "before": before, "after": after}, *runs])
    subjects = [one.subject for one in RULES.judge(*trace).findings]
    assert subjects == ["/workspace/tests/test_app.py::test_add"] * is_weaker
