"""Other victims: another network, a forest, and defended deployments."""

import numpy as np
import pytest

from spoofcell.models.model import Model
from spoofcell.network import Network
from support.models import drops, forest_onnx
from support.processes import attached, refusal, results, spoofcell


@pytest.fixture
def run(victim, attacker, tmp_path):
    def run_scenario(text):
        (tmp_path / "s.toml").write_text("harm_drops = 10\nreports = 100\ncells = [0]\n" + text)
        done = spoofcell(
            "run", tmp_path / "s.toml", "--out", tmp_path / "out", env=attached(victim, attacker)
        )
        return results(tmp_path / "out"), done.stdout

    return run_scenario


def test_the_whole_chain_follows_nine_cells_with_two_users(run, tmp_path):
    found, _ = run("""
        training_drops = 100
        training_steps = 60
        precoders = ["rzf"]
        attacks = [{ name = "uap-pca" }, { name = "pgd", knowledge = "white-box" }]
        network = { cells = 9, users = 2, antennas = 7, cell_side_m = 300, p_max_mw = 80 }
    """)
    network = Network(cells=9, users=2, antennas=7, cell_side_m=300, p_max_mw=80)
    assert Model.load(tmp_path / "out/m1-rzf.onnx").network == network
    assert found["rows"][-1]["epsilon_m"] == network.std_m
    assert found["rows"][-1]["rate"] > found["rows"][-1]["random_rate"]
    assert np.shape(found["details"][0]["example_m"]) == (9, 2, 2)


def test_a_forest_is_served_and_attacked_without_gradients(run, tmp_path):
    source = forest_onnx(tmp_path / "sk.onnx")
    assert "spoofcell import" in refusal("certify", source)
    spoofcell(
        "import", source, "--out", tmp_path / "forest.onnx", "--order", "pairs", "--scaling", "raw"
    )
    found, shown = run("""
        model = "forest.onnx"
        epsilons_m = [100]
        attacks = [{ name = "pgd", knowledge = "white-box" }, { name = "square", queries = 60 },
                   { name = "hopskipjump", queries = 60 }]
    """)
    assert "skipped: the operator TreeEnsembleRegressor" in shown
    chance, *asking = found["rows"]
    assert [row["ci95"][0] > chance["ci95"][1] for row in asking] == [True, True]


def test_defences_are_compared_on_the_same_drops(run, tmp_path):
    np.save(tmp_path / "mine.npy", own := drops(300, 4))
    found, shown = run("""
        traffic = "mine.npy"
        defences = ["none", "rescale+drift", "quantize"]
        epsilons_std = [0.3]
        attacks = [{ name = "pgd", knowledge = "white-box" },
                   { name = "uap-pca", knowledge = "white-box" }]
    """)
    rows = {(row["defence"], row["attack"]): row for row in found["rows"]}
    (first,) = {str(clean["example_m"]["0"]) for clean in found["clean"]}
    assert first in {str(drop.astype(float).round(2).tolist()) for drop in own}
    assert rows["quantize", "pgd"]["rate"] > 0.5
    assert {row["infeasible"] for key, row in rows.items() if key[0] == "rescale+drift"} == {0}
    assert rows["rescale+drift", "uap-pca"]["first_alert"]["drift"] <= 100
    assert "Defences against their worst attack" in shown
    assert (tmp_path / "out/figures/mmmse-defences.png").exists()


def test_an_audit_gives_a_verdict_and_an_exit_status(tmp_path, monkeypatch, m1, victim, attacker):
    from typer.testing import CliRunner

    from spoofcell_referee import audit, cli

    quick = "reports = 30\nharm_drops = 8\ntraining_steps = 5\ncells = [1]\n"
    attacks = (
        audit.ATTACKS.read_text()
        .replace("reports = 1000\n", quick)
        .replace("queries = 500\n", "queries = 40\n")
    )
    (path := tmp_path / "audit.toml").write_text(attacks.replace("reports = 500", "reports = 30"))
    monkeypatch.setattr(audit, "ATTACKS", path)
    m1.save(model := tmp_path / "m.onnx")
    arguments = [
        "audit",
        str(model),
        "--out",
        str(tmp_path / "out"),
        "--epsilon-m",
        "60",
        "--max-rate",
        "0.1",
    ]
    done = CliRunner().invoke(
        cli.app, arguments, env=attached(victim, attacker), catch_exceptions=False
    )
    assert done.exit_code == 1
    for line in (
        "Fit to the optimum",
        "Worst, decisions",
        "Worst, white-box",
        "Certified radius",
        "FAIL: ",
    ):
        assert line in done.stdout
    assert "With rescale        0.0% at 60 m" in done.stdout
