import re

import pytest

from spoofcell.attacks.catalogue import ATTACKS
from spoofcell.defences.catalogue import DEFENCES
from spoofcell.errors import SpoofcellError
from spoofcell_referee.scenario import built_in_scenarios, load_scenario
from spoofcell_referee.subjects import resolve
from support.models import PAPER

PGD = '[[attacks]]\nname = "pgd"\n'


def load(tmp_path, text):
    (path := tmp_path / "mine.toml").write_bytes(text.encode())
    return resolve(load_scenario(str(path)))


def test_only_attacks_are_required_and_a_baseline_is_added(tmp_path):
    scenario = load(tmp_path, "\ufeff" + PGD.replace("\n", "\r\n"))
    assert [entry.label for entry in scenario.attacks] == ["random", "pgd (surrogate)"]
    assert (scenario.precoders, scenario.cells, scenario.reports) == (
        ("mmmse",),
        (0, 1, 2, 3),
        2000,
    )


def test_each_kind_of_limit_gets_its_own_baseline_at_all_its_budgets(tmp_path):
    scenario = load(
        tmp_path, f"epsilons_m = [9]\n{PGD}{PGD}limits = {{ max_users = 2 }}\nepsilons_m = [5]"
    )
    budgets = {
        e.label: [m for m, _ in scenario.budgets_for(e, PAPER, "none")] for e in scenario.attacks
    }
    assert budgets["random"] == [9]
    assert budgets["random (max_users 2)"] == [5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("report = 5\n" + PGD, "unknown key 'report'; did you mean 'reports'?"),
        (
            PGD + "knowlege = 'scores'",
            "attacks.0: unknown key 'knowlege'; did you mean 'knowledge'?",
        ),
        (PGD + "params = { step = 3 }", "params of pgd: unknown key 'step'; did you mean 'steps'?"),
        (PGD + "params = { steps = 0 }", "steps: Input should be greater"),
        (PGD.replace("pgd", "pdg"), "unknown attack 'pdg'; did you mean 'pgd'?"),
        (PGD + "knowledge = 'scores'", "pgd works with knowledge surrogate or"),
        (PGD + "queries = 5", "makes no queries"),
        (PGD + "limits = { users = [[4, 0]] }", "[4, 0], which is not in"),
        (PGD + PGD, "two attacks are labelled"),
        ("cells = [4]\n" + PGD, "no cell 4"),
        ("defences = ['rescaled']\n" + PGD, "did you mean 'rescale'?"),
        ("epsilons_m = [1]\nepsilons_std = [1]\n" + PGD, "not both"),
        ("epsilons_m = [nan]\n" + PGD, "epsilons_m.0"),
        ("model = 'gone.onnx'\n" + PGD, "gone.onnx: no such file"),
        (PGD + "[network]\ncells = 6", "square number"),
        ("seed = 1", "attacks: Field required"),
        ("seed = = 1", "line 1"),
    ],
)
def test_a_fault_is_named(tmp_path, text, cause):
    with pytest.raises(SpoofcellError, match=re.escape(cause)):
        load(tmp_path, text)


def test_built_in_scenarios_cover_every_attack_and_defence():
    scenarios = [resolve(load_scenario(name)) for name in built_in_scenarios()]
    assert {entry.name for scenario in scenarios for entry in scenario.attacks} == set(ATTACKS)
    assert {defence for scenario in scenarios for defence in scenario.defences} >= set(DEFENCES)


def test_the_paper_scenario_has_the_papers_settings():
    paper = load_scenario("paper")
    assert paper.epsilons_std == (0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1)
    numbered = {entry.label[:2]: entry for entry in paper.attacks if re.match(r"A\d ", entry.label)}
    assert sorted(numbered) == [f"A{number}" for number in range(1, 10)]
    for name in ("A3", "A4", "A5", "A6"):
        assert (numbered[name].params["samples"], numbered[name].params["restarts"]) == (1500, 50)
