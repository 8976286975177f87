"""A wheel, and an install from git, each run the demo outside the checkout."""

import subprocess
import sys

import pytest

from support.models import ROOT
from support.processes import results


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_demo(tmp_path, source):
    def run(*command):
        subprocess.run(list(map(str, command)), cwd=tmp_path, check=True)

    python, constraints = tmp_path / "venv/bin/python", ROOT / "constraints.txt"
    run(sys.executable, "-m", "venv", "venv")
    run("sh", ROOT / "scripts/install-torch.sh", python, constraints)
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
    package = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    run(python, "-m", "pip", "install", "--quiet", "--constraint", constraints, package)
    run(python.with_name("spoofcell"), "demo", "--out", "out")
    found = results(tmp_path / "out")
    assert found["surrogates"][0]["median_error"] <= 0.07
    strongest = [
        r
        for r in found["rows"]
        if (r["attack"], r["knowledge"], r["epsilon_std"]) == ("uap-optimized", "white-box", 1)
    ]
    assert [row["ci95"][0] > row["random_rate"] for row in strongest] == [True] * 4
