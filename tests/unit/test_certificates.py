import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spoofcell
from spoofcell.attacks.catalogue import ATTACKS
from spoofcell.certificates.bounds import interval_bound, linear_bound
from spoofcell.certificates.layers import read_layers
from spoofcell.certificates.radius import certified_radii
from spoofcell.defences.catalogue import defend
from spoofcell.errors import UnsupportedOperator
from spoofcell.models.runtime import Runner
from spoofcell.network import total_mw
from spoofcell_victim.weights import shipped
from support.models import PAPER, drops, formula_model, random_model


@given(st.integers(0, 2**32), st.sampled_from(["Elu", "Relu", "LeakyRelu"]), st.floats(0.01, 500))
def test_no_sampled_or_attacked_point_is_above_the_bound(seed, activation, radius):
    model, positions, rng = (
        random_model(seed, activation),
        drops(6, seed),
        np.random.default_rng(seed),
    )
    corners = rng.choice([-radius, radius], (100, *positions.shape)) * rng.choice(
        [1, 1, 0.5], (100, 1, 1, 1, 1)
    )
    attacked = spoofcell.craft("pgd", model, positions, radius, cell=3, early_stop=False)
    points = (positions + np.concatenate([corners, attacked[None]])).reshape(-1, *PAPER.shape)
    highest = total_mw(Runner(model)(points))[:, 3].reshape(-1, 6).max(axis=0)
    flat, radii = positions.reshape(6, -1).astype(float), np.full((6, 1), radius)
    for bound in (linear_bound, interval_bound):
        assert (highest <= bound(read_layers(model, 3), flat, radii) + 1e-3).all()


@pytest.mark.parametrize("name", [name for name, attack in ATTACKS.items() if not attack.universal])
def test_no_attack_succeeds_inside_a_certified_radius(m1, name):
    positions = drops(60)
    radii = certified_radii(m1, positions, [0])[:, 0]
    # The tightest certificates are those of the drops that are nearest to the limit.
    for drop in np.argsort(np.where(radii > 0, radii, np.inf))[:4]:
        one = positions[drop : drop + 1]
        assert spoofcell.evaluate(m1, one, spoofcell.craft(name, m1, one, radii[drop])).rate == 0


def test_radii_beat_intervals_and_are_zero_for_infeasible_drops(m1):
    positions = drops(60)
    radii = certified_radii(m1, positions)
    assert np.median(radii) > 5 * np.median(certified_radii(m1, positions, method="interval")) > 0
    infeasible = PAPER.infeasible(Runner(m1)(positions))
    assert infeasible.any()
    assert not radii[infeasible].any()


def test_a_linear_model_gets_its_exact_radius():
    positions = drops(20)
    model = formula_model(lambda op, x: op("Mul", x, 0.2))
    exact = 500 - 0.2 * positions[:, 0, :, 0].sum(axis=1)
    found = certified_radii(model, positions, [0])[:, 0]
    assert ((exact * 0.98 < found) & (found <= exact)).all()


def test_a_denoiser_is_certified_with_its_model(m1):
    assert np.median(certified_radii(defend(m1, ["denoise"], shipped), drops(4), [0])) > 1


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (lambda op, x: op("Tanh", x), "Tanh"),
        (lambda op, x: op("Mul", x, x), "Mul"),
        (lambda op, x: op("Div", 1.0, x), "Div"),
        (lambda op, x: op("Elu", x, alpha=2.0), "convex"),
        (lambda op, x: op("Add", x, op("ReduceSum", x, [0])), "on its own"),
    ],
)
def test_what_cannot_be_proven_is_refused(formula, cause):
    with pytest.raises(UnsupportedOperator, match=cause):
        certified_radii(formula_model(formula), drops(2))


@pytest.mark.parametrize("spec", ["subtract", "randomize", "quantize"])
def test_defences_that_change_the_input_are_not_certified_by_mistake(m1, spec):
    with pytest.raises(UnsupportedOperator):
        certified_radii(defend(m1, [spec], shipped), drops(2))
