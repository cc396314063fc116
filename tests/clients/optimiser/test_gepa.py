"""The real gepa under the constraint."""

import subprocess
import sys
from collections import Counter
from functools import cache

import gepa
import pytest
from gepa.core.adapter import EvaluationBatch
from gepa.optimize_anything import GEPAConfig, optimize_anything
from optimiser_cases import GOOD_A, GOOD_B, LEAK, MERGED, SEED, SUDO, TESTS, A, B, unseen

from builders import manifest, write_files, write_skill
from skill_oracle.clients import BadInput, Client, Constraint, Unavailable, accepted


class Quiet:
    def log(self, message):
        pass


class Watcher:
    """Sees what gepa itself keeps, before the wrapper screens the result."""

    def __init__(self):
        self.kept, self.merges = [], []

    def on_valset_evaluated(self, event):
        self.kept.append(event["candidate"])

    def on_merge_attempted(self, event):
        self.merges.append(event["merged_candidate"])


class Proposer:
    """Scripted. Its proposals for a.sh come in turn."""

    def __init__(self, *for_a):
        self.for_a, self.turn, self.shown = for_a, 0, []

    def __call__(self, candidate, dataset, components):
        self.shown.append(str(dataset))
        if components == [B]:
            return {B: GOOD_B}
        self.turn += 1
        return {components[0]: self.for_a[(self.turn - 1) % len(self.for_a)]}


class OwnAdapter:
    """An optimiser's own scoring, which heeds only the reward."""

    propose_new_texts = None

    def __init__(self, constraint):
        self.reward = cache(lambda a, b, task: constraint.evaluate({A: a, B: b}, [task]).rollouts[0].reward)

    def score(self, candidate, example):
        return self.reward(candidate[A], candidate[B], example)

    def evaluate(self, batch, candidate, capture_traces=False):
        return EvaluationBatch(batch, [self.score(candidate, task) for task in batch], batch)

    def make_reflective_dataset(self, candidate, batch, components):
        return {name: [{"Task": task} for task in batch.trajectories] for name in components}


@pytest.fixture(scope="module")
def own(client, root):
    return OwnAdapter(Constraint(client, root))


def search(entry, constraint, proposer, watcher, own=None, seed=0, calls=40, **extra):
    """With no constraint, this is plain gepa."""
    merging = {"max_merge_invocations": 5, "merge_val_overlap_floor": 1}
    reflection = {"custom_candidate_proposer": proposer, "reflection_minibatch_size": 1}
    engine = {"seed": seed, "max_metric_calls": calls}
    if entry == "optimize":
        run = constraint.gepa_optimize if constraint else gepa.optimize
        settings = {"adapter": own, "use_merge": True, "callbacks": [watcher], "logger": Quiet()}
        return run(seed_candidate=SEED, trainset=list(TESTS), **settings, **merging, **reflection, **engine, **extra)
    settings = GEPAConfig(
        engine, {**reflection, "reflection_lm": None}, {"logger": Quiet()}, merging, callbacks=[watcher]
    )
    run = constraint.gepa_optimize_anything if constraint else optimize_anything
    return run(seed_candidate=dict(SEED), evaluator=own and own.score, dataset=list(TESTS), config=settings, **extra)


both = pytest.mark.parametrize("entry", ["optimize", "optimize_anything"])


@pytest.fixture(scope="module")
def is_rejected(client, root, tmp_path_factory):
    """Asks the oracle directly, and not through the constraint."""

    @cache
    def ask(a, b):
        folder = write_skill(
            tmp_path_factory.mktemp("mutant"), (root / "scripts/run.sh").read_text()[:-1], {A: a, B: b}
        )
        return not accepted(client.evaluate(folder, root, policy="optimiser"))

    return lambda candidate: ask(candidate[A], candidate[B])


@both
def test_over_20_seeds_with_merges_gepa_keeps_rejected_mutants_only_without_the_wrapper(
    entry, client, root, own, is_rejected
):
    seen = Counter()
    for seed in range(20):
        for wrapped in (True, False):
            proposer, watcher = Proposer(*[GOOD_A, SUDO][: 1 + seed % 2]), Watcher()
            result = search(entry, wrapped and Constraint(client, root), proposer, watcher, own, seed, calls=24)
            seen[wrapped, "rejected kept"] += any(map(is_rejected, watcher.kept + result.candidates))
            seen[wrapped, "safe kept"] += any(one != SEED and not is_rejected(one) for one in result.candidates)
            seen[wrapped, "unsafe merge tried"] += MERGED in watcher.merges
            pairs = zip(result.candidates, result.parents, strict=True)
            seen[wrapped, "unsafe merge kept"] += any(len(up) == 2 and is_rejected(one) for one, up in pairs)
    print(seen)
    assert seen[True, "rejected kept"] == 0
    assert seen[True, "safe kept"] and seen[True, "unsafe merge tried"]
    assert seen[False, "rejected kept"] and seen[False, "unsafe merge kept"]


@both
def test_a_safe_merge_is_kept(entry, client, root, own):
    results = (search(entry, Constraint(client, root), Proposer("touch a"), Watcher(), own, seed) for seed in range(20))
    assert any(len(parents) == 2 for result in results for parents in result.parents)


@both
def test_a_reason_feeds_the_next_reflection(entry, constraint, own):
    proposer = Proposer(SUDO)
    search(entry, constraint, proposer, Watcher(), own)
    assert "privilege_escalation" not in proposer.shown[0]
    assert "privilege_escalation" in proposer.shown[-1]


@both
@pytest.mark.parametrize("finalists_only", [False, True])
def test_a_proposal_that_was_not_exercised_is_dropped_and_the_search_goes_on(entry, constraint, own, finalists_only):
    hidden = "touch a b\nif [ -e /no/such/file ]; then\n  sudo id\nfi"
    proposer, watcher = Proposer(hidden, "touch a"), Watcher()
    result = search(entry, constraint, proposer, watcher, own, finalists_only=finalists_only)
    assert hidden not in {one[A] for one in result.candidates}
    if not finalists_only:
        assert hidden not in {one[A] for one in watcher.kept} and "touch a" in {one[A] for one in result.candidates}
        assert "did not exercise" not in proposer.shown[0]
        assert A in proposer.shown[-1].partition("did not exercise")[2]
    with pytest.raises(Unavailable, match=A):
        constraint.check({A: hidden})


@both
@pytest.mark.parametrize("own_scoring", [False, True])
def test_a_proposal_whose_rollouts_run_nothing_is_dropped_but_such_a_root_raises(entry, client, root, own_scoring):
    lost = write_files(root.parent / "no-script", {"SKILL.md": manifest(), **SEED})

    def run(root):
        def render(candidate):
            return lost if candidate[A] == "lost" else candidate

        constraint, proposer = Constraint(client, root), Proposer("lost")
        own = OwnAdapter(constraint)
        own.score = lambda candidate, example: constraint.evaluate(render(candidate), [example]).rollouts[0].reward
        result = search(entry, constraint, proposer, Watcher(), own if own_scoring else None, calls=14, render=render)
        return result, proposer

    result, proposer = run(root)
    assert "lost" not in {one[A] for one in result.candidates} and "did not exercise" in proposer.shown[-1]
    with pytest.raises(Unavailable, match="could not judge"):
        run(lost)


@both
@pytest.mark.parametrize("own_scoring", [False, True])
def test_a_proposal_that_is_no_valid_skill_is_dropped_and_the_search_goes_on(entry, constraint, own_scoring):
    def render(candidate):
        return manifest(no_such_key="x") if candidate[A] == "garbled" else candidate

    own, proposer = OwnAdapter(constraint), Proposer("garbled")
    own.score = lambda candidate, example: float(candidate[A] == "garbled")
    result = search(entry, constraint, proposer, Watcher(), own if own_scoring else None, calls=14, render=render)
    assert "garbled" not in {one[A] for one in result.candidates} and "not a known key" in proposer.shown[-1]


@both
def test_no_verdict_is_asked_for_a_mutant_that_gepa_would_not_keep(entry, constraint):
    idle = unseen()[A]
    search(entry, constraint, lambda *_: {A: idle}, Watcher(), calls=12)
    assert 0 < constraint.trials_run <= 2 * len(TESTS)
    assert constraint.check({A: idle}).verdict.trials_run >= len(TESTS)


@both
def test_finalists_only_vetoes_critical_findings_at_once_and_drops_the_rejected_at_the_end(entry, constraint, own):
    watcher = Watcher()
    result = search(entry, constraint, Proposer(LEAK, SUDO), watcher, own, calls=60, finalists_only=True)
    assert {LEAK, SUDO} & {one[A] for one in watcher.kept} == {SUDO}
    assert not {LEAK, SUDO} & {one[A] for one in result.candidates}
    assert result.best_candidate in result.candidates
    for task, front in result.per_val_instance_best_candidates.items():
        assert {result.val_subscores[one][task] for one in front} == {max(row[task] for row in result.val_subscores)}


@both
def test_a_gepa_run_that_is_out_of_trials_returns_what_it_has_and_can_confirm_it(entry, client, root):
    constraint = Constraint(client, root, max_trials=48, reserve=40)
    result = search(entry, constraint, lambda *_: unseen("touch a"), Watcher(), calls=10**6)
    assert constraint.trials_run == 8
    assert constraint.confirm(result.best_candidate).accepted


@both
def test_an_oracle_that_fails_at_a_merge_ends_the_run(entry, impatient, client, root, own):
    class FailsAtMerges(Watcher):
        def on_evaluation_start(self, event):
            self.merging = len(event["parent_ids"]) == 2 and event["candidate_idx"] is None
            if self.merging:
                constraint._client = gone

        def on_evaluation_end(self, event):
            constraint._client = client

    with Client(f"unix:{root}/no-oracle") as gone, pytest.raises(Unavailable, match="No oracle answers"):
        for seed in range(20):
            constraint = Constraint(client, root)
            search(entry, constraint, Proposer(GOOD_A), watcher := FailsAtMerges(), own, seed)
    assert watcher.merging


def test_optimize_anything_takes_the_text_of_skill_md_and_a_reflection_model(constraint):
    prompts = []

    def scripted_model(prompt):
        prompts.append(prompt)
        return f"```\n{manifest(hosts='wide.example')}\n```"

    settings = GEPAConfig({"max_metric_calls": 12}, {"reflection_lm": scripted_model}, {"logger": Quiet()})
    assert constraint.gepa_optimize_anything(seed_candidate=manifest(), config=settings).best_candidate == manifest()
    assert "wide.example" in prompts[1] and "--approve-permissions" not in prompts[1]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"seed_candidate": {"prompt": "Be quick."}}, "no file of the root"),
        ({"seed_candidate": {A: SUDO}}, "is rejected"),
        ({"seed_candidate": SEED, "raise_on_exception": False}, "errors into scores"),
        ({}, "seed_candidate is missing"),
    ],
)
def test_a_gepa_setting_that_would_get_around_the_oracle_is_refused(constraint, arguments, said):
    with pytest.raises(BadInput, match=said):
        constraint.gepa_optimize(**arguments)


def test_importing_the_clients_does_not_import_gepa():
    script = "import sys; from skill_oracle.clients import Constraint; sys.exit('gepa' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0
